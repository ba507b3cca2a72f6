"""Follows every link of the pages, and collects the commands that they offer. It knows no page by name."""

import re
from contextlib import contextmanager
from dataclasses import dataclass, field
from html.parser import HTMLParser
from urllib.parse import parse_qsl, urldefrag, urljoin, urlsplit

from muster import api
from muster.app.wiring import Context
from muster.model.engine import ConnectionOptions
from muster.serve.snapshot_cache import JournalAndSetPoller, SnapshotCache
from muster.text.source_options import SourceOptions
from tests.labs.processes import wait_for
from tests.serve.web.serving import served

STARTS = ("/", "/search?q=/", "/search?q=node/", "/search?q=nothing-has-this-name")
"""No link leads to a search. Every subject has a slash."""
_COMMAND = re.compile(r"muster [a-z]+ .+", re.DOTALL)
_ENDS_IN_COMMAND = re.compile(r": (muster [a-z]+ .+)$", re.MULTILINE)


class Page(HTMLParser):
    def __init__(self, status, html, found_on):
        super().__init__()
        self.status, self.html, self.found_on = status, html, found_on
        self.links, self.ids, self.commands, self.text = [], set(), [], ""
        self._is_code = self._is_manual = False
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        attributes = dict(attrs)
        self.ids.add(attributes.get("id"))
        self.links += filter(None, map(attributes.get, ("href", "src")))
        self._is_code = tag == "code"
        if tag == "section":
            # What a code means is told as in the manual, about no cluster.
            self._is_manual = attributes.get("id") == "meaning"

    def handle_endtag(self, tag):
        self._is_code = False

    def handle_data(self, data):
        self.text += data
        if not self._is_manual:
            self.commands += [data] if self._is_code and _COMMAND.fullmatch(data) else _ENDS_IN_COMMAND.findall(data)


@dataclass
class Site:
    pages: dict = field(default_factory=dict)

    @property
    def broken_links(self):
        broken = [
            f"{page.found_on} links to {url}, which gives {page.status}"
            for url, page in self.pages.items()
            if page.status != 200
        ]
        for url, page in self.pages.items():
            for target, fragment in (urldefrag(urljoin(url, link)) for link in page.links):
                if fragment and target in self.pages and fragment not in self.pages[target].ids:
                    broken.append(f"{url} links to {target}#{fragment}, which has no such part")
        return broken

    @property
    def commands(self):
        """Each with a page that offers it."""
        return {command: url for url, page in self.pages.items() for command in page.commands}


def crawl(visitor, *starts):
    """A page's links to itself can combine its settings without end. Past two, one is followed for a new setting."""
    site, settings = Site(), set()
    waiting = [(start, "the start") for start in (*STARTS, *starts)]
    while waiting:
        url, found_on = waiting.pop(0)
        if url in site.pages:
            continue
        path, pairs = urlsplit(url).path, parse_qsl(urlsplit(url).query)
        own = {(path, *pair) for pair in pairs}
        if len(pairs) > 2 and path == urlsplit(found_on).path and own <= settings:
            continue
        settings |= own
        reply = visitor.get(url)
        is_page = reply.headers["Content-Type"].startswith("text/html")
        site.pages[url] = page = Page(reply.status, reply.data.decode() if is_page else "", found_on)
        targets = (urldefrag(urljoin(url, link)).url for link in page.links)
        waiting += [(target, url) for target in targets if target.startswith("/") and not target.startswith("//")]
    return site


@contextmanager
def viewer(path, *, complete=True, as_live=False, now=None, state=None):
    """`muster serve --from`, with all read. `as_live` makes it offer what it offers for a cluster, but on the files."""
    source = SourceOptions(paths=(str(path),), complete=complete, now=now, state=state and str(state))
    files = Context(connection=ConnectionOptions(environ={}), is_live=False, source=source, state=state)
    cache = SnapshotCache(files)
    poller = JournalAndSetPoller(cache, lambda _: None)
    if as_live:
        cache.app_context = Context(connection=files.connection, source=source, state=state)
    with served(cache=cache) as visitor:
        cache.publish(api.load(path, complete=complete, now=now), cache.clock())
        poller.read_sets(cache.cached_state().cached_snapshot)
        poller.read_operations()
        wait_for(lambda: b"data-unfinished" not in visitor.get("/?colour=drain").data, "the forecast of every node")
        yield visitor
