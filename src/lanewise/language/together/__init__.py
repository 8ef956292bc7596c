"""What all the threads of a block or a warp do together: collectives, and copies of tiles."""
