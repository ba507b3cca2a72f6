"""Follows every link of the pages of real captures, which are kept outside the project.

python .ci/public_links.py FOLDER
"""

import sys
from collections.abc import Iterator
from pathlib import Path

from public_captures import COUNTS

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.serve.web.crawler import crawl, viewer


def broken_links(clusters: Path) -> Iterator[str]:
    followed = 0
    for name in COUNTS:
        for complete in (False, True):
            with viewer(clusters / name, complete=complete) as visitor:
                site = crawl(visitor)
            followed += len(site.pages)
            yield from (f"{name}: {link}" for link in site.broken_links)
    print(f"Followed {followed:,} links in {len(COUNTS)} captures, each with and without --complete.")


if __name__ == "__main__":
    sys.exit("\n".join(broken_links(Path(sys.argv[1]) / "clusters")) or 0)
