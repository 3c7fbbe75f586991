"""What every kind of run uses: its context, transcript, meter and the shape of a tool."""
