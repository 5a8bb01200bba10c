"""A parser of the HTML report."""

from html.parser import HTMLParser


class ReportPage(HTMLParser):
    """The tags of a report, and the text and the image paths of each section.

    A section's key is the id of its heading. The part above the first heading is "summary".
    """

    def __init__(self, content):
        super().__init__()
        self.source = content.decode()
        self.tags = []
        self.text = {}
        self.image_paths = {}
        self._start_section("summary")
        self.feed(self.source)

    def handle_starttag(self, tag, attrs):
        attributes = dict(attrs)
        self.tags.append((tag, attributes))
        if tag == "h2":
            self._start_section(attributes["id"])
        if tag == "img":
            self.image_paths[self._section].append(attributes["alt"])

    def handle_data(self, data):
        self.text[self._section] = " ".join(f"{self.text[self._section]} {data}".split())

    def _start_section(self, section):
        self._section = section
        self.text[section] = ""
        self.image_paths[section] = []
