"""What power each kernel needs, given its place in the graph. All the tools share this."""
