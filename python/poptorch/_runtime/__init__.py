"""What is behind an executor: the session and its state, the captures, and the host's side."""
