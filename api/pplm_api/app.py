"""Builds the Flask application."""

from flask import Flask, Response
from flask.json.provider import DefaultJSONProvider

from pplm.broker import Broker
from pplm.settings import Settings
from pplm.spec import limits
from pplm.store.schema import open_database
from pplm_api import access, housekeeping, problems, turns
from pplm_api.openai.routes import openai_batches, openai_completions, openai_files
from pplm_api.openai.watcher import Watcher
from pplm_api.routes import (
    attributes,
    dashboard,
    datasets,
    docs,
    downloads,
    files,
    health,
    jobs,
    metrics,
    models,
    review,
    samples,
    workers,
)
from pplm_api.services import Services


class _InOrder(DefaultJSONProvider):
    sort_keys = False


def create_app(settings: Settings) -> Flask:
    app = Flask(__name__, static_folder=None)
    app.json = _InOrder(app)
    app.jinja_env.policies["json.dumps_kwargs"] = {"sort_keys": False}
    app.config["MAX_CONTENT_LENGTH"] = limits.BODY_BYTES
    database, broker = open_database(settings), Broker(settings)
    app.extensions["pplm"] = Services(settings, database, broker, Watcher(database, broker))
    for routes in (jobs, samples, attributes, files, datasets, models, workers, health, metrics, docs, dashboard):
        app.register_blueprint(routes.blueprint)
    for routes in (review, downloads, openai_completions, openai_files, openai_batches):
        app.register_blueprint(routes.blueprint)
    app.register_blueprint(docs.pages)
    app.before_request(metrics.start_clock)
    app.before_request(access.guard)
    app.before_request(turns.take_turn)
    app.teardown_request(turns.end_turn)
    app.after_request(metrics.count_request)
    app.after_request(housekeeping.erase_after_delete)
    app.after_request(_forbid_sniffing)
    app.register_error_handler(Exception, problems.render)
    return app


def _forbid_sniffing(response: Response) -> Response:
    response.headers["X-Content-Type-Options"] = "nosniff"
    return response
