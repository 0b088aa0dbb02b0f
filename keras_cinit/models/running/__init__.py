"""Running a model under watch, without leaving a trace in it."""
