"""A password in the URL of a database, a broker or a server is never shown."""

from urllib.parse import quote

import pytest
import redis as redis_library
from click.testing import CliRunner

from pplm.broker import Broker
from pplm.cli import main
from pplm.settings import Settings

URLS = {
    "PPLM_DATABASE_URL": "postgresql://pplm:{}@127.0.0.1/pplm",
    "PPLM_BROKER_URL": "redis://:{}@127.0.0.1:6379/0",
    "PPLM_URL": "https://ann:{}@127.0.0.1",
}
BREAKING = [(name, f"Zq7{mark}Xw9") for name in URLS for mark in "/#@"]
BREAKING += [("PPLM_BROKER_URL", each) for each in ("Zq7?Xw9", "Zq7;Xw9", "[Zq7]Xw9", "Zq7℀Xw9", "771/Xw9")]


@pytest.mark.parametrize(("name", "password"), BREAKING)
def test_a_password_that_breaks_its_url_is_refused_unseen_and_taken_once_escaped(name, password, monkeypatch):
    with pytest.raises(ValueError, match="Escape it") as refusal:
        Settings(**{name: URLS[name].format(password)})
    monkeypatch.setattr("signal.signal", lambda *_: None)
    result = CliRunner().invoke(main, ["doctor"], env={name: URLS[name].format(password)})
    assert result.exit_code == 2 and name in result.output and "%2F" in result.output
    escaped = Settings(**{name: URLS[name].format(quote(password, safe=""))})
    assert not any(part in f"{result.output}{refusal.value}{escaped!r}" for part in ("Zq7", "Xw9", "771"))


def test_an_escaped_password_reaches_redis(redis):
    password = "a/b#c@d?e;f[g]%41"
    with redis_library.Redis.from_url(redis.url) as client:
        client.config_set("requirepass", password)
    Broker(Settings(broker_url=redis.url.replace("//", f"//:{quote(password, safe='')}@"))).check()
