"""What the API and the dashboard share: authentication, the caller, and errors."""
