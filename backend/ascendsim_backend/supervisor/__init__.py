"""The supervisor is a process that starts, talks to and ends the servers, inside their network namespace."""
