import json
import os
import subprocess
import sys

from tests.support.shared import ROOT
from tests.support.stack import job_body


def test_the_installed_package_runs_a_job_away_from_the_checkout(tmp_path, tiny_model):
    site = tmp_path / "site"
    subprocess.run([sys.executable, "-m", "pip", "install", "-qq", "--no-deps", "--target", site, ROOT], check=True)
    conditions = [{"name": "space", "attributes": [{"name": "space"}]}]
    (tmp_path / "job.json").write_text(json.dumps(job_body(tiny_model, conditions=conditions)))
    options = {"cwd": tmp_path, "env": {**os.environ, "PYTHONPATH": str(site), "PPLM_MODELS": tiny_model}, "text": True}

    where = "import pplm, pplm_api, pplm_workers, pplm_migrations as m; print(pplm, pplm_api, pplm_workers, m)"
    assert subprocess.check_output([sys.executable, "-c", where], **options).count(str(site)) == 4
    assert (site / "pplm_api/templates/docs.html").exists()
    assert len(list(site.glob("pplm/catalog/heads/*"))) == len(list(ROOT.glob("pplm/catalog/heads/*")))
    subprocess.run([site / "bin/pplm", "run", "job.json", "-o", "out.jsonl"], check=True, timeout=300, **options)
    assert len((tmp_path / "out.jsonl").read_text().splitlines()) == 3
