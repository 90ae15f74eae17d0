"""What the defaults choose: spans, jumps, serial correlation and relevance."""
