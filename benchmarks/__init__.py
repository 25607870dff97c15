"""Speed and memory, each beside a peer or a stated baseline in the same run."""
