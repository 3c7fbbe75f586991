"""What tests share: the scripted provider, a throwaway PostgreSQL, and the installed command."""
