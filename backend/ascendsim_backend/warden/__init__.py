"""A process that starts, talks to and ends the servers, inside their network namespace. It outlives none of them."""
