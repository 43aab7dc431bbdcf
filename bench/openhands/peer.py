"""OpenHands' side of the stream rows. Prints the microseconds that one operation took."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from queue import SimpleQueue

from openhands.events.action import AgentThinkAction
from openhands.events.event import Event, EventSource
from openhands.events.event_store import EventStore
from openhands.events.observation import AgentThinkObservation
from openhands.events.stream import EventStream, EventStreamSubscriber
from openhands.storage.local import LocalFileStore

PATIENCE = 300  # seconds


@dataclass
class Work:
    """Each method does n operations in a new session and returns the seconds that they took."""

    folder: str
    thought: str
    answer: str
    secret: str

    @contextmanager
    def stream(self, session: str) -> Iterator[EventStream]:
        stream = EventStream(session, LocalFileStore(self.folder))
        stream.set_secrets({"SECRET": self.secret})
        try:
            yield stream
        finally:
            stream.close()

    def think(self, stream: EventStream) -> int:
        action = AgentThinkAction(thought=self.thought)
        stream.add_event(action, EventSource.AGENT)
        return int(action.id)

    def append(self, session: str, n: int) -> float:
        def counter(done: threading.Event) -> Callable[[Event], None]:
            seen = 0

            def receive(_: Event) -> None:
                nonlocal seen
                seen += 1
                if seen == n:
                    done.set()

            return receive

        names = EventStreamSubscriber
        finished = {name: threading.Event() for name in (names.AGENT_CONTROLLER, names.RUNTIME, names.MEMORY)}
        with self.stream(session) as stream:
            for name, done in finished.items():
                stream.subscribe(name, counter(done), "bench")
            start = time.perf_counter()
            for _ in range(n):
                self.think(stream)
            if not all(done.wait(PATIENCE) for done in finished.values()):
                sys.exit("a subscriber missed events")
            return time.perf_counter() - start

    def roundtrip(self, session: str, n: int) -> float:
        answers: SimpleQueue[Event] = SimpleQueue()
        with self.stream(session) as stream:

            def runtime(event: Event) -> None:
                if isinstance(event, AgentThinkAction):
                    observation = AgentThinkObservation(self.answer)
                    setattr(observation, "_cause", event.id)  # as OpenHands' runtime does
                    stream.add_event(observation, EventSource.AGENT)

            def controller(event: Event) -> None:
                if isinstance(event, AgentThinkObservation):
                    answers.put(event)

            stream.subscribe(EventStreamSubscriber.RUNTIME, runtime, "bench")
            stream.subscribe(EventStreamSubscriber.AGENT_CONTROLLER, controller, "bench")
            start = time.perf_counter()
            for _ in range(n):
                action = self.think(stream)
                if answers.get(timeout=PATIENCE).cause != action:
                    sys.exit("an answer has the wrong cause")
            return time.perf_counter() - start

    def reload(self, session: str, n: int) -> float:
        with self.stream(session) as stream:
            for _ in range(n):
                self.think(stream)
        start = time.perf_counter()
        store = EventStore(session, LocalFileStore(self.folder), None)
        events = store.search_events()
        read = sum(isinstance(e, AgentThinkAction) and e.thought == self.thought for e in events)
        elapsed = time.perf_counter() - start
        if read != n:
            sys.exit(f"read {read} events of {n}")
        return elapsed


def main() -> None:
    name, count, *fields = sys.argv[1:]
    work, n = Work(*fields), int(count)
    run = {"append": work.append, "roundtrip": work.roundtrip, "reload": work.reload}[name]
    run("warm-up", n // 10)
    print(run("timed", n) * 1e6 / n)


if __name__ == "__main__":
    main()
