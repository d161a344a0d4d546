"""JSON Lines. The native core finds and checks the lines, and msgspec makes their values when they are asked for."""
