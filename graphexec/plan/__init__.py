"""From a graph to steps on buffers, for any device: schedule, lowering, memory, resources and the tape."""
