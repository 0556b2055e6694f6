"""What every report must hold in a browser, whatever its notebook found."""

import json
import re

WIDTHS, HEIGHT = (1280, 390), 800
RED = "rgb(251, 224, 213)"  # the badge of a bug

# Everything that stands between a finding's card and the next finding or link back.
_BELOW = """id => {
    const all = [...document.querySelectorAll(
        ".finding, a[href='#findings'], img, .scrolls, .source, summary, a[href='#key-picture']")];
    const after = all.slice(all.indexOf(document.getElementById(id)) + 1)
        .filter(each => !each.matches("details.code *") && each.checkVisibility());
    const start = after.findIndex(each => !each.matches(".finding"));
    const rest = after.slice(Math.max(start, 0));
    const end = rest.findIndex(each => each.matches(".finding, a[href='#findings']"));
    return {
        cards: Math.max(start, 0),
        parts: rest.slice(0, end < 0 ? undefined : end).map(each => ({
            top: each.getBoundingClientRect().top,
            rows: each.matches(".scrolls") ? each.querySelectorAll("tr").length - 1 : 0,
            isScript: each.matches(".source") || !!each.querySelector("a[href^='#script-']"),
        })),
    };
}"""
_BARE_ADDRESSES = """() => {
    const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), found = [];
    while (walker.nextNode()) {
        const node = walker.currentNode;
        const isPlain = !node.parentElement.closest("a, pre, code, style");
        if (isPlain && /https?:\\/\\/\\w/.test(node.data)) found.push(node.data);
    }
    return found;
}"""
_CUT_OFF_REASONS = """() => [...document.querySelectorAll(".scrolls td.long")].filter(cell => {
    const box = cell.getBoundingClientRect();
    return cell.checkVisibility() && (box.right > innerWidth || box.width < 200);
}).map(cell => cell.textContent)"""
_DEAD_LINKS = """() => [...document.querySelectorAll("a[href^='#']")].map(link => link.hash.slice(1))
    .filter(id => !document.getElementById(decodeURIComponent(id)))"""


class Report:
    """One report of a folder, open at one width."""

    def __init__(self, page, folder, name, width):
        self.page, self.width = page, width
        everything = json.loads((folder / "findings.json").read_text())["findings"]
        self.findings = {each["id"]: each for each in everything if each["run"] == name}
        page.set_viewport_size({"width": width, "height": HEIGHT})
        page.goto("about:blank")  # or else the same page would keep what was unfolded
        page.goto((folder / f"{name}.html").as_uri())

    @property
    def title(self):
        return self.page.inner_text("h1")

    @property
    def to_act_on(self):
        """The findings that are somebody's bug or mistake, in the release that was run."""
        return [
            each
            for each in self.findings.values()
            if each["status"] == "reproduced"
            and each["whose"] in ("framework", "user")
            and each["live"] is not False
            and each["basis"] == "measured"
        ]

    def row(self, id):
        return self.page.locator(".answer tr", has=self.page.locator(f'.headline[href="#{id}"]'))

    def card(self, id):
        return self.page.locator(f'[id="{id}"]')

    def is_on_first_screen(self, element):
        self.page.evaluate("scrollTo(0, 0)")
        box = element.bounding_box()
        return bool(box) and box["y"] + box["height"] <= HEIGHT and box["x"] + box["width"] <= self.width

    def first_screen(self):
        """The text of the title, and of each finding that shows whole without scrolling."""
        rows = self.page.locator(".answer tr").all()
        return "\n".join([self.title, *(row.inner_text() for row in rows if self.is_on_first_screen(row))])

    def below(self, id):
        return self.page.evaluate(_BELOW, id)

    def table(self, *columns):
        """The rows of every table that has these columns, as dictionaries."""
        tables = self.page.evaluate(
            """() => [...document.querySelectorAll(".scrolls table")].map(
                table => [...table.rows].map(row => [...row.cells].map(cell => cell.textContent)))"""
        )
        return [
            dict(zip(head, row, strict=True))
            for head, *rows in tables
            if {*columns} <= {*head}
            for row in rows
        ]

    def assert_sound(self):
        assert self.findings
        assert self.page.locator(".failure").count() == 0
        assert self.page.evaluate("document.documentElement.scrollWidth") == self.width
        self.assert_headlines_are_results()
        self.assert_it_says_what_to_change()
        self.assert_numbers_have_one_value()
        self.assert_links_land_on_evidence()

    def assert_headlines_are_results(self):
        for id, finding in self.findings.items():
            headline = self.row(id).locator(".headline").inner_text()
            assert headline == self.card(id).locator("b").first.inner_text()
            if finding["status"] == "reproduced":
                assert headline == finding["claim"]
            else:  # its claim is at most quoted
                assert finding["claim"] not in re.sub("“.*”", "", headline), id
            for badge in (self.row(id).locator(".badge"), self.card(id).locator(".badge")):
                is_red = badge.evaluate("badge => getComputedStyle(badge).backgroundColor") == RED
                assert is_red == (finding in self.to_act_on), id
                assert not (is_red and finding["blame"].startswith(("Nobody", "Undecided"))), id

    def assert_it_says_what_to_change(self):
        assert self.is_on_first_screen(self.page.locator(".answer tr").nth(1))
        first = self.page.locator(".headline").first.get_attribute("href")[1:]
        assert not self.to_act_on or self.findings[first] in self.to_act_on
        for finding in self.to_act_on:
            shown = " ".join(self.row(finding["id"]).inner_text().split())
            # An investigation is about one operator, so its headlines say where.
            for text in (finding["place"] or finding["claim"], finding["fix"], finding["blame"]):
                assert text and " ".join(text.split()) in shown, finding["id"]
            if finding["whose"] == "framework":
                assert any(part["isScript"] for part in self.below(finding["id"])["parts"]), finding["id"]
        assert "Not confirmed" not in self.page.locator("body").text_content()

    def assert_numbers_have_one_value(self):
        for id, finding in self.findings.items():
            assert self.row(id).locator(".number").text_content() == finding["figure"]
            assert finding["figure"] in self.card(id).text_content()
            if counted := re.fullmatch(r"(\d+) (fault|difference|one-sided error)s?", finding["figure"]):
                assert sum(part["rows"] for part in self.below(id)["parts"]) == int(counted[1]), id
        of_layers = {}
        for row in self.table("Layer", "Local error"):
            of_layers.setdefault(row["Layer"], set()).update([row["Local error"], row.get("In float64")])
        for row in self.table("Layer", "Pass", "Error"):
            layer = re.sub(r" and \d+ more$", "", row["Layer"])
            if row["Pass"] == "forward" and row["Error"] and layer in of_layers:
                assert row["Error"] in of_layers[layer], layer
        pictures = self.page.eval_on_selector_all("img", "images => images.map(each => each.src)")
        assert len(pictures) == len(set(pictures))

    def assert_links_land_on_evidence(self):
        for id, finding in self.findings.items():
            self.row(id).locator(".headline").dispatch_event("click")
            card = self.card(id).bounding_box()
            assert 0 <= card["y"] < HEIGHT - card["height"], id
            if finding["status"] == "reproduced":
                below = self.below(id)
                assert below["cards"] == 0, id
                assert below["parts"] and below["parts"][0]["top"] < card["y"] + HEIGHT, id
        assert self.page.evaluate(_DEAD_LINKS) == []
        self.page.eval_on_selector_all("details:not(.code)", "all => all.forEach(each => each.open = true)")
        assert self.page.evaluate(_BARE_ADDRESSES) == []
        if self.width == min(WIDTHS):
            assert self.page.evaluate(_CUT_OFF_REASONS) == []
            hidden = "all => all.filter(x => x.scrollWidth > x.clientWidth).map(x => x.textContent)"
            assert self.page.eval_on_selector_all(".scrolls", hidden) == []
