"""Loading the data that `app.dashboard` renders. Nothing is stored."""
