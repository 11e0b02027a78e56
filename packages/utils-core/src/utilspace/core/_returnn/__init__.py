"""What exists for RETURNN's sake: its global state, run reports and process patches."""
