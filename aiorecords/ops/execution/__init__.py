"""Running a function on every element: in tasks of adaptive size, on threads, in processes or on an event loop."""
