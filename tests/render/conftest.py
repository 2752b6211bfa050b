import pandas as pd
import pytest

from tests.render.pages import wait_until_drawn


@pytest.fixture
def report(browser, cli, folder):
    """Open the report of a table, and see that it fetches nothing and raises no error."""
    page, requests, errors = browser.new_page(offline=True), [], []
    page.on("request", lambda request: requests.append(request.url.partition("#")[0]))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: errors.append(message.text))
    address = (folder / "report.html").absolute().as_uri()

    def opened(columns, *flags, command="eval", width=1280, status=0):
        page.set_viewport_size({"width": width, "height": 800})
        pd.DataFrame(columns).to_parquet("log")
        assert cli(command, "log", "--report", "report.html", *flags).status == status
        page.goto(address)
        wait_until_drawn(page)
        return page

    yield opened
    page.close()
    assert (set(requests), errors) == ({address}, [])
