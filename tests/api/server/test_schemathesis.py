"""Requests made up from the OpenAPI document get no 500 from a real server, and no answer that the document lacks."""

import subprocess
import sys

from tests.support.forks import TOKEN, Deployment
from tests.support.models import word_examples

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


def test_every_answer_is_documented(make_stack, postgres, tmp_path, request):
    """On PostgreSQL, which refuses more values than SQLite does. Jobs in several states give it ids to use."""
    stack = make_stack(database_url=postgres.new_database())
    spec = {"name": "kind", "model": stack.model, "examples": word_examples()}
    stack.http.post("/v1/jobs", json={"kind": "train_classifier", "spec": spec})
    finished, _ = stack.run(), stack.run(prompts=["1" * 200])
    file, dataset = stack.upload("a.csv", b"text\nA")["id"], stack.build([finished])["result"]["dataset"]
    stack.submit()
    ids = {"jobs/.*(samples|export|spec|clone)": finished, "files/": file, "datasets/.*(export|rows|more)": dataset}
    (tmp_path / "schemathesis.toml").write_text(
        "".join(
            f'[[operations]]\ninclude-path-regex = "{path}"\nparameters = {{ "path.id" = "{each}" }}\n'
            for path, each in ids.items()
        )
    )
    with Deployment(tmp_path, PPLM_DATABASE_URL=stack.settings.database_url) as deployment:
        deployment.start_api()
        command = [sys.executable, "-m", "schemathesis.cli", "run", f"{deployment.http.base_url}/v1/openapi.json"]
        options = ["--header", f"Authorization: Bearer {TOKEN}", "--checks", CHECKS, "--seed", "0", "--mode", "all"]
        # Most of the texts that it draws are unfit for a path, and by some seeds it gives up on a route for that.
        options += ["--suppress-health-check", "filter_too_much"]
        options += ["--exclude-path", "/v1/jobs/check"]  # the same large body and the same code as a submission
        options += ["--phases", request.config.getoption("--schemathesis-phases")]
        examples = ["--max-examples", str(request.config.getoption("--schemathesis-examples"))]
        run = subprocess.run([*command, *options, *examples], cwd=tmp_path, capture_output=True, text=True, timeout=900)
        assert run.returncode == 0, run.stdout + run.stderr
        metrics = deployment.http.get("/metrics").text
    print(run.stdout)
    for operation, status in (("submit_job", 202), ("submit_job", 422), ("export_samples", 200), ("cancel_job", 200)):
        assert f'operation="{operation}",status="{status}"' in metrics
