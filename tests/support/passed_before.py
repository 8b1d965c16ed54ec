"""`--passed-before=FILE`: leaves out the tests that FILE lists, and adds those that pass now.

CI runs the suite without torch and then with it. The second run takes whatever did not pass in the
first, whether it was skipped or did not even exist, so no list of such tests has to be kept.
"""

from pathlib import Path

from .selection import deselect


class PassedBefore:
    def __init__(self, path):
        self.path = Path(path)
        self.passed = set(self.path.read_text().splitlines()) if self.path.exists() else set()

    def pytest_collection_modifyitems(self, config, items):
        deselect(config, items, lambda item: item.nodeid in self.passed)

    def pytest_runtest_logreport(self, report):
        if report.failed:  # perhaps in its teardown
            self.passed.discard(report.nodeid)
        elif report.when == "call" and report.passed:
            self.passed.add(report.nodeid)

    def pytest_sessionfinish(self, session):
        if hasattr(session.config, "workerinput"):  # a worker of pytest-xdist sees only its share
            return
        self.path.write_text("\n".join(sorted(self.passed)))
