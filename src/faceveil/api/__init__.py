"""What passes between a client and a server, and the client's side of HTTP."""
