"""From a finished run to what users read: the gate, the pointer, sinks and the report."""
