import httpx
import pytest
from web.explorers import explorer
from web.workers import ForkedWorker

from tokenroof.web import jobs


class Client(httpx.Client):
    def upload(self, name, content):
        response = self.post("api/uploads", params={"name": name}, content=content)
        assert response.status_code == 201, response.text
        return response.json()["id"]

    def ask(self, command, options):
        """The last response, which for a job is the first that does not say that it runs."""
        response = self.post(f"api/{command}", json=options)
        while response.json().get("state") == "running":
            response = self.get(f"api/jobs/{response.json()['id']}?watch")
        return response

    def answer(self, command, options):
        response = self.ask(command, options)
        assert response.status_code == 200, response.text
        return response.json()

    def refusal(self, command, options, status=400):
        response = self.ask(command, options)
        assert response.status_code == status, response.text[:500]
        (line,) = response.json()["error"].splitlines()
        return line


@pytest.fixture(scope="module")
def client():
    with explorer() as address, Client(base_url=address, trust_env=False, timeout=60) as client:
        yield client


@pytest.fixture
def forked_jobs(monkeypatch):
    monkeypatch.setattr(jobs, "start_worker", ForkedWorker)


@pytest.fixture(autouse=True)
def _empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
