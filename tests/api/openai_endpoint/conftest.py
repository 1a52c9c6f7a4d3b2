"""A real API and worker with a tiny chat model, and OpenAI's own client."""

import copy

import openai
import pytest

from tests.support.chat_model import TEMPLATE
from tests.support.forks import TOKEN, Deployment
from tests.support.models import stock_model, tiny_tokenizer


@pytest.fixture(scope="session")
def chat_model(tmp_path_factory):
    folder, tokenizer = tmp_path_factory.mktemp("tiny-chat"), copy.deepcopy(tiny_tokenizer())
    model = copy.deepcopy(stock_model("llama"))
    model.config.max_position_embeddings, tokenizer.chat_template = 4200, TEMPLATE
    model.generation_config.update(do_sample=True, temperature=0.7, top_k=20)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="module")
def served(tmp_path_factory, chat_model):
    """The worker serves the chat model. None serves gpt2, so requests for that wait."""
    folder = tmp_path_factory.mktemp("served")
    with Deployment(folder, PPLM_MODELS=f"{chat_model},gpt2", PPLM_LEASE_SECONDS="30") as deployment:
        deployment.start_api()
        deployment.environment = deployment.environment | {"PPLM_MODELS": chat_model, "PPLM_DTYPE": "float32"}
        deployment.start("worker")
        yield deployment


@pytest.fixture
def client(served):
    """It checks every reply against the types that are generated from OpenAI's specification."""
    address = f"http://127.0.0.1:{served.port}/openai/v1"
    with openai.OpenAI(base_url=address, api_key=TOKEN, max_retries=0, _strict_response_validation=True) as client:
        yield client
