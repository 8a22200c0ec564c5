import http.server
import math
import os
import shutil
import subprocess
import sys
import threading
from array import array

import pytest

from monitor.analysis import embedding
from tests.support.stack import MANAGE, ROOT

SENTENCE = "Could you send me the sales figures for March?"
FILES = ("tokenizer.json", "onnx/model_quantized.onnx")


@pytest.fixture
def embed():
    embed = embedding.load()
    assert embed, embedding.status()
    return embed


@pytest.fixture
def model_copy(tmp_path):
    return shutil.copytree(embedding.model_dir(), tmp_path / "cache" / "all-MiniLM-L6-v2")


@pytest.fixture
def hub(tmp_path):
    """Plays Hugging Face with the real model's files, or refuses while `up` is false."""
    source = embedding.model_dir()

    class Files(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            server.requests.append(self.path)
            name = next((name for name in FILES if self.path.endswith(name)), None)
            body = (source / name).read_bytes() if name and server.up else b""
            self.send_response(200 if body else 403)
            self.send_header("Content-Length", len(body))
            self.send_header("ETag", f'"{len(body)}"')
            self.send_header("X-Repo-Commit", "0" * 40)
            self.end_headers()
            return body

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Files) as server:
        server.up, server.requests = True, []
        server.environ = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": tmp_path / "hf",
            "HF_HUB_OFFLINE": "0",
            "LOOPWATCH_CACHE_DIR": tmp_path / "cache",
            "LOOPWATCH_MODEL_DIR": "",
        }
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def run(*argv, **environ):
    return subprocess.run(argv, env={**os.environ, **environ}, cwd=ROOT, capture_output=True, text=True, timeout=120)


def in_new_process(code, **environ):
    done = run(
        sys.executable, "-c", f"import os, sys\nfrom monitor.analysis.embedding import load, status\n{code}", **environ
    )
    assert done.returncode == 0, done.stderr
    return done


def cosine(one, other):
    one, other = array("b", one), array("b", other)
    return sum(a * b for a, b in zip(one, other, strict=True)) / math.hypot(*one) / math.hypot(*other)


def test_a_rewording_is_near_and_another_subject_is_far(embed):
    vector = embed(SENTENCE)
    assert len(vector) == 384 and max(map(abs, array("b", vector))) == 127
    assert cosine(vector, embed("I still need last March's revenue numbers, please.")) > 0.6
    assert cosine(vector, embed("The parser fails on an empty file.")) < 0.2
    assert embed(SENTENCE) == vector
    assert "is on" in embedding.status()


def test_only_the_first_128_tokens_count(embed):
    assert embed("word " * 126 + "cat") == embed("word " * 126 + "dog " * 100_000)
    assert embed("word " * 125 + "cat") != embed("word " * 125 + "dog")


@pytest.mark.parametrize(
    "text",
    [
        "",
        " \n",
        "12345 ...",
        "😀🎉",
        "ok 🔥🔥🔥",
        "วันนี้อากาศดีมาก",
        "请把三月的销售数据发给我",
        "Пришлите мне данные о продажах",
        "Bạn có thể gửi cho tôi số liệu bán hàng không?",
        "Könnten Sie mir bitte die Verkaufszahlen für März schicken?",
        "9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08",
        "x" * 500,
    ],
)
def test_text_that_the_model_cannot_read_has_no_vector(embed, text):
    assert embed(text) is None


@pytest.mark.parametrize(
    "text", ["Thanks!", "The café’s report is done 🎉", "Half a pair \ud83d and a \0 are here", "Print [SEP] and [UNK]"]
)
def test_english_with_odd_signs_has_one(embed, text):
    assert len(embed(text)) == 384


def test_the_model_opens_with_the_first_text_starts_no_thread_and_survives_a_fork():
    in_new_process(
        f"""
embed = load()
assert embed is load() and "is on" in status()
assert not {{"onnxruntime", "numpy", "tokenizers", "huggingface_hub"}} & set(sys.modules)
vector = embed({SENTENCE!r})
import psutil
assert vector and psutil.Process().num_threads() == 1 and "huggingface_hub" not in sys.modules
if not os.fork():
    os._exit(embed({SENTENCE!r}) != vector)
assert os.wait()[1] == 0
"""
    )


def test_the_status_names_what_keeps_it_off(tmp_path):
    code = "assert load() is None; print(status())"
    assert "LOOPWATCH_SEMANTIC" in in_new_process(code, LOOPWATCH_SEMANTIC="False").stdout
    assert "extra `semantic`" in in_new_process(f"sys.modules['onnxruntime'] = None; {code}").stdout
    assert "fetch_model" in in_new_process(code, LOOPWATCH_CACHE_DIR=tmp_path, LOOPWATCH_MODEL_DIR="").stdout
    assert "tokenizer.json is missing; copy" in in_new_process(code, LOOPWATCH_MODEL_DIR=tmp_path).stdout


def test_a_chosen_folder_is_used_and_a_damaged_model_warns_once(model_copy):
    in_new_process(f"assert load()({SENTENCE!r})", LOOPWATCH_MODEL_DIR=model_copy)
    os.truncate(model_copy / FILES[1], 1000)
    code = f"print(status()); assert load()({SENTENCE!r}) is load()('Hello again') is None"
    done = in_new_process(code, LOOPWATCH_MODEL_DIR=model_copy)
    assert "model_quantized.onnx is damaged" in done.stdout
    assert done.stderr == done.stdout


def test_a_failed_download_warns_once_and_is_tried_again_only_when_asked(hub):
    hub.up = False
    first = run(*MANAGE, "fetch_model", "--optional", **hub.environ)
    assert (first.returncode, first.stderr.count("\n")) == (0, 1) and "403" in first.stderr
    hub.requests.clear()
    later = run(*MANAGE, "fetch_model", "--optional", **hub.environ)
    assert (later.returncode, later.stdout + later.stderr, hub.requests) == (0, "", [])
    assert run(*MANAGE, "fetch_model", **hub.environ).returncode == 1

    hub.up = True
    assert run(*MANAGE, "fetch_model", **hub.environ).returncode == 0
    in_new_process(f"assert load()({SENTENCE!r})", **hub.environ)


def test_only_what_is_damaged_is_downloaded(hub, model_copy):
    assert (run(*MANAGE, "fetch_model", **hub.environ).returncode, hub.requests) == (0, [])
    os.truncate(model_copy / FILES[0], 1000)
    assert run(*MANAGE, "fetch_model", **hub.environ).returncode == 0
    assert not any(path.endswith(FILES[1]) for path in hub.requests)
    assert "is on" in in_new_process("print(status())", **hub.environ).stdout
