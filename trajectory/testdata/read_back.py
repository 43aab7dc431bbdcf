"""Reads trajectories with OpenHands' own decoder, and prints each event's class."""

import json
import sys

from openhands.events.serialization.event import event_from_dict, event_to_dict

for path in sys.argv[1:]:
    with open(path, encoding="utf-8") as file:
        for data in json.load(file):
            try:
                event = event_from_dict(data)
                event_to_dict(event)
            except Exception as error:
                sys.exit(f"{path}: event {data['id']}: {error!r}")
            call = event.tool_call_metadata
            print("read", type(event).__name__, call.tool_call_id if call else "-")
