"""How the processes of a command join, stop and leave."""
