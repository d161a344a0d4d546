"""Finds the speed of each of a peer's settings, and remembers it for this machine and these packages."""

import json


class Auditions:
    def __init__(self, path, machine, *, forget):
        self._path = path
        self._machine = machine
        stored = json.loads(path.read_text()) if path.exists() else {}
        self._known = stored["speeds"] if stored.get("machine") == machine else {}
        self._forget = forget

    def speeds(self, row, measure):
        """Each setting's best speed, by its label. Those within the noise of the leader are tried twice more."""
        peers = row.peers
        key = f"{row.name}: {[(side.label, side.work.records) for side in peers]}"
        if self._forget or key not in self._known:
            speeds = {side.label: measure(side) for side in peers}
            close = [side for side in peers if 2 * speeds[side.label] > max(speeds.values())]
            for side in close * 2 if len(close) > 1 else ():
                speeds[side.label] = max(speeds[side.label], measure(side))
            self._known[key] = speeds
            self._path.write_text(json.dumps({"machine": self._machine, "speeds": self._known}, indent=1))
        return self._known[key]
