"""Builds the Flask application."""

from flask import Flask, Response
from flask.json.provider import DefaultJSONProvider

from pplm.broker import Broker
from pplm.settings import Settings
from pplm.spec import limits
from pplm.store.schema import open_database
from pplm_api import access, housekeeping, problems
from pplm_api.openai import batches, completions
from pplm_api.openai.watcher import Watcher
from pplm_api.routes import attributes, datasets, downloads, exports, files, jobs, models, monitoring, pages
from pplm_api.services import Services, end_turn, take_turn


class _InOrder(DefaultJSONProvider):
    sort_keys = False


def create_app(settings: Settings) -> Flask:
    app = Flask(__name__, static_folder=None)
    app.json = _InOrder(app)
    app.jinja_env.policies["json.dumps_kwargs"] = {"sort_keys": False}
    app.config["MAX_CONTENT_LENGTH"] = limits.BODY_BYTES
    database, broker = open_database(settings), Broker(settings)
    app.extensions["pplm"] = Services(settings, database, broker, Watcher(database, broker))
    for module in (jobs, datasets, exports, downloads, attributes, files, models, monitoring, completions, batches):
        app.register_blueprint(module.routes.blueprint)
    for blueprint in (monitoring.health.blueprint, pages.schema, pages.docs, pages.dashboard):
        app.register_blueprint(blueprint)
    app.before_request(monitoring.start_clock)
    app.before_request(access.guard)
    app.before_request(take_turn)
    app.teardown_request(end_turn)
    app.after_request(monitoring.count_request)
    app.after_request(housekeeping.erase_after_delete)
    app.after_request(_forbid_sniffing)
    app.register_error_handler(Exception, problems.render)
    return app


def _forbid_sniffing(response: Response) -> Response:
    response.headers["X-Content-Type-Options"] = "nosniff"
    return response
