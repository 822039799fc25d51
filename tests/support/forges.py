"""Trackers to test against: a real Gitea, and fakes of GitHub and GitLab on loopback.

All three have a repository that `boss` owns, `dev` may write to, and `visitor` may only read.
"""

import contextlib
import hashlib
import itertools
import json
import os
import re
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

import requests

from support import SHARED, program
from support.server import Server

USERS = ("boss", "dev", "visitor")
# GitHub may refuse in this way although most of the hourly quota is left.
SECONDARY_RATE_LIMIT = (
    403,
    {"X_RateLimit_Remaining": "900", "X_RateLimit_Reset": "9999999999"},
    "You have exceeded a secondary rate limit.",
)


def _now():
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())


class Fake(Server):
    """What the two fakes share. A user's token is their name."""

    def __init__(self):
        super().__init__()
        self.root = f"http://127.0.0.1:{self.server_port}"
        self.repository = "boss/shop"
        self.old_names = []
        self.issues = {}
        self.notes = []
        self._changes = itertools.count()
        self.commits, self.description = [], ""
        # Answers to give, in turn, before any real one: (status, headers, optional message).
        self.refusals = []
        # Only requests whose method and path contain this text are refused.
        self.refused_requests = ""
        self.behaviour = self._serve

    def source(self, repository="boss/shop"):
        return f"{self.kind}:{repository}?api={self.root}{self.base}"

    def environment(self, user="dev"):
        return {f"{self.kind.upper()}_TOKEN": user}

    def open(self, title, body="", author="dev", labels=(), pull_request=False):
        number = len(self.issues) + 1
        self.issues[number] = {
            "number": number,
            "title": title,
            "body": body,
            "author": author,
            "open": True,
            "labels": list(labels),
            "pull_request": pull_request,
            "created_at": _now(),
            "updated_at": _now(),
            "closed_at": None,
        }
        return number

    def open_pull_request(self, title):
        self.open(title, pull_request=True)

    def edit(self, number, **fields):
        if "open" in fields:
            fields["closed_at"] = None if fields["open"] else _now()
        self.issues[number] |= {"updated_at": _now(), **fields}

    def decline(self, number):
        self.edit(number, open=False, labels=["won't fix"])

    def comment(self, number, body, author="dev"):
        self.notes.append({"id": len(self.notes), "issue": number, "body": body, "author": author})
        self.notes[-1]["changed"] = next(self._changes)
        return self.notes[-1]

    def comments(self, number):
        return [note["body"] for note in self.notes if note["issue"] == number]

    def state(self):
        return json.dumps([self.issues, self.notes])

    def route_comments(self, method, number, key, query, body, user):
        if method == "GET":
            listed = [note for note in self.notes if note["issue"] == int(number)]
            return 200, list(map(self._note, self.page(listed, query, 20)[0])), {}
        if user == "" or (key and self.notes[int(key)]["author"] != user):
            return 403, {"message": "Forbidden"}, {}
        if method == "POST":
            return 201, self._note(self.comment(int(number), body["body"], user)), {}
        self.notes[int(key)] |= {"body": body["body"], "changed": next(self._changes)}
        return 200, self._note(self.notes[int(key)]), {}

    def rename(self, name):
        self.old_names.append(self.repository)
        self.repository = f"boss/{name}"

    def read(self, number):
        return self.issues[number]

    def _serve(self, request):
        url = urlsplit(request.path)
        length = int(request.headers.get("Content-Length") or 0)
        body = json.loads(request.rfile.read(length)) if length else None
        if self.refusals and self.refused_requests in f"{request.command} {url.path}":
            status, headers, message = (*self.refusals.pop(0), "Refused")[:3]
            return request.answer(json.dumps({"message": message}).encode(), status, **headers)
        user = request.headers.get("Authorization", "").removeprefix("Bearer ")
        status, answer, headers = self.route(
            request.command,
            url.path.removeprefix(self.base),
            dict(parse_qsl(url.query)),
            body,
            user,
        )
        content = json.dumps(answer).encode()
        etag = f'W/"{hashlib.sha256(content).hexdigest()}"'
        if status == 200 and request.headers.get("If-None-Match") == etag:
            return request.answer(status=304, ETag=etag)
        return request.answer(content, status, ETag=etag, **headers)

    def page(self, items, query, default_size):
        """Return one page, and the query of the next if there is one."""
        size, number = min(int(query.get("per_page", default_size)), 100), int(query.get("page", 1))
        following = {**query, "page": number + 1} if len(items) > number * size else None
        return items[(number - 1) * size : number * size], following

    def having(self, query):
        wanted = set(filter(None, query.get("labels", "").lower().split(",")))
        since = query.get(self.since_parameter, "")
        listed = (each for each in reversed(self.issues.values()) if each["updated_at"] >= since)
        return [each for each in listed if wanted <= {name.lower() for name in each["labels"]}]


class FakeGitHub(Fake):
    kind, base, since_parameter = "github", "/api/v3", "since"

    def __init__(self):
        super().__init__()
        # What it has answered, by the name of its schema.
        self.answers = []

    def route(self, method, path, query, body, user):
        found = re.fullmatch(r"/(?:repos/([^/]+/[^/]+)|repositories/7)(/.*)", path)
        name, rest = found.groups() if found else ("", "")
        if name in self.old_names:
            moved = f"{self.root}{self.base}/repositories/7{rest}?{urlencode(query)}"
            return 301 if method == "GET" else 307, {}, {"Location": moved}
        if name not in (None, self.repository):
            return 404, {"message": "Not Found"}, {}
        if (method, rest) == ("GET", "/issues"):
            state = query.get("state", "open")
            listed = [
                i for i in self.having(query) if state == "all" or i["open"] == (state == "open")
            ]
            status, items, headers = self._linked_page(listed, rest, query)
            return status, list(map(self._issue, items)), headers
        if (method, rest) == ("GET", "/issues/comments"):
            order = {"created": "id", "updated": "changed"}[query.get("sort", "created")]
            newest_first = "sort" in query and query.get("direction") == "desc"
            listed = sorted(self.notes, key=lambda note: note[order], reverse=newest_first)
            status, items, headers = self._linked_page(listed, rest, query)
            return status, list(map(self._note, items)), headers
        if asked := re.fullmatch(r"/collaborators/(.+)/permission", rest):
            if user not in ("boss", "dev"):
                return 403 if user else 401, {"message": "Must have push access"}, {}
            level = {"boss": "admin", "dev": "write"}.get(unquote(asked[1]), "read")
            answer = {"permission": level, "role_name": level, "user": None}
            self.answers.append(("repository-collaborator-permission", answer))
            return 200, answer, {}
        if len((body or {}).get("body") or "") > 65536:
            return 422, {"message": "Validation Failed"}, {}
        if about := re.fullmatch(r"/issues/(?:(\d+)/comments|comments/(\d+))", rest):
            return self.route_comments(method, *about.groups(), query, body, user)
        if rest.endswith("/commits"):
            # GitHub lists only the first 250 commits of a pull request.
            commits = [{"commit": {"message": each}} for each in self.commits[:250]]
            return self._linked_page(commits, rest, query)
        if not user:
            return 401, {"message": "Requires authentication"}, {}
        if (method, rest) == ("POST", "/issues"):
            if len(body["title"]) > 256:
                return 422, {"message": "Validation Failed"}, {}
            labels = body.get("labels", []) if user != "visitor" else []
            number = self.open(body["title"], body.get("body"), user, labels)
            return 201, self._issue(self.issues[number]), {}
        assert method == "PATCH"
        issue = self.issues[int(rest.removeprefix("/issues/"))]
        issue["title"] = body.get("title", issue["title"])
        issue["body"] = body.get("body", issue["body"])
        if "state" in body:
            self.edit(issue["number"], open=body["state"] == "open")
        return 200, self._issue(issue), {}

    def _linked_page(self, listed, rest, query):
        items, following = self.page(listed, query, 30)
        by_id = f"{self.root}{self.base}/repositories/7{rest}"
        link = f'<{by_id}?{urlencode(following or {})}>; rel="next"'
        return 200, items, {"Link": link} if following else {}

    def decline(self, number):
        self.edit(number, open=False, state_reason="not_planned")

    def _note(self, note):
        answer = dict.fromkeys(("url", "html_url"), self.root)
        issues = f"{self.root}{self.base}/repos/{self.repository}/issues"
        answer["issue_url"] = f"{issues}/{note['issue']}"
        answer |= dict.fromkeys(("created_at", "updated_at"), _now())
        answer |= {"id": note["id"], "node_id": "C", "body": note["body"]}
        answer |= {"user": self._user(note["author"], self.root), "author_association": "MEMBER"}
        self.answers.append(("issue-comment", answer))
        return answer

    def _user(self, login, url):
        links = "avatar events followers following gists html organizations"
        links += " received_events repos starred subscriptions"
        user = {f"{name}_url": url for name in links.split()}
        user |= {"login": login, "id": 1, "node_id": "U", "url": url, "type": "User"}
        return login and user | {"gravatar_id": None, "site_admin": False}

    def _issue(self, issue):
        url = f"{self.root}/{self.repository}/issues/{issue['number']}"
        answer = {
            f"{name}_url": url for name in ("comments", "events", "html", "labels", "repository")
        }
        answer |= dict.fromkeys(("assignee", "milestone"))
        answer |= dict.fromkeys(("created_at", "updated_at"), issue["created_at"])
        answer |= {name: issue[name] for name in ("closed_at", "state_reason") if name in issue}
        answer |= {
            "id": 900 + issue["number"],
            "node_id": "I",
            "url": url,
            "comments": len(self.comments(issue["number"])),
            "locked": False,
            "number": issue["number"],
            "title": issue["title"],
            "body": issue["body"] or None,
            "state": "open" if issue["open"] else "closed",
            "labels": [{"name": name} for name in issue["labels"]],
            "user": self._user(issue["author"], url),
            # A member of the organisation need not have write access.
            "author_association": "OWNER" if issue["author"] == "boss" else "MEMBER",
        }
        if issue["pull_request"]:
            answer["pull_request"] = dict.fromkeys(
                ("diff_url", "html_url", "patch_url", "url"), url
            )
        self.answers.append(("issue", answer))
        return answer

    def check_answers(self):
        """Hold what was answered against GitHub's description of its API, where it is at hand."""
        path = SHARED / "data/github-issues-openapi.json"
        if not path.exists():
            return
        from openapi_schema_validator import OAS30Validator

        components = json.loads(path.read_text("utf-8"))["components"]
        for name, answer in self.answers[:40]:
            OAS30Validator(
                {"$ref": f"#/components/schemas/{name}", "components": components}
            ).validate(answer)


class FakeGitLab(Fake):
    kind, base, since_parameter = "gitlab", "/api/v4", "updated_after"

    def open_pull_request(self, title):
        """Merge requests are not among a project's issues."""

    def route(self, method, path, query, body, user):
        _, _, name, rest = path.split("/", 3)
        if unquote(name) in self.old_names:
            moved = f"{self.root}{self.base}/projects/7/{rest}?{urlencode(query)}"
            return (301, {}, {"Location": moved}) if method == "GET" else (405, {}, {})
        if unquote(name) not in ("7", self.repository):
            return 404, {"message": "404 Project Not Found"}, {}
        if (method, rest) == ("GET", "issues"):
            state = query.get("state", "all")
            listed = [
                i for i in self.having(query) if state == "all" or i["open"] == (state == "opened")
            ]
            items, following = self.page(listed, query, 20)
            return (
                200,
                list(map(self._issue, items)),
                {"X_Next_Page": following["page"] if following else ""},
            )
        if not user:
            return 401, {"message": "401 Unauthorized"}, {}
        if rest.startswith("members/all/"):
            level = {"0": 50, "1": 30, "2": 20}.get(rest.rpartition("/")[2])
            return (200, {"access_level": level}, {}) if level else (404, {"message": "404"}, {})
        if rest.startswith("merge_requests/"):
            commits = [{"message": each} for each in self.commits]
            return (
                200,
                commits if rest.endswith("commits") else {"description": self.description},
                {},
            )
        text = (body or {}).get("description") or (body or {}).get("body") or ""
        assert not re.search(r"^/", text.replace("\r", ""), re.MULTILINE), "a quick action"
        if about := re.fullmatch(r"issues/(\d+)/notes/?(\d+)?", rest):
            return self.route_comments(method, *about.groups(), query, body, user)
        if (method, rest) == ("POST", "issues"):
            if len(body["title"]) > 255:
                return 400, {"message": {"title": ["is too long"]}}, {}
            labels = filter(None, body.get("labels", "").split(",")) if user != "visitor" else []
            number = self.open(body["title"], body.get("description"), user, labels)
            return 201, self._issue(self.issues[number]), {}
        assert method == "PUT"
        issue = self.issues[int(rest.removeprefix("issues/"))]
        issue["title"] = body.get("title", issue["title"])
        issue["body"] = body.get("description", issue["body"])
        if "state_event" in body:
            self.edit(issue["number"], open={"close": False, "reopen": True}[body["state_event"]])
        return 200, self._issue(issue), {}

    def _note(self, note):
        author = {"username": note["author"], "id": USERS.index(note["author"])}
        return {"id": note["id"], "body": note["body"], "author": author, "system": False}

    def _issue(self, issue):
        author = issue["author"]
        return {
            "id": 900 + issue["number"],
            "iid": issue["number"],
            "title": issue["title"],
            "description": issue["body"] or None,
            "state": "opened" if issue["open"] else "closed",
            "labels": issue["labels"],
            "created_at": issue["created_at"],
            "closed_at": issue["closed_at"],
            "user_notes_count": len(self.comments(issue["number"])),
            "author": {"username": author, "id": USERS.index(author) if author in USERS else 99},
            "web_url": f"{self.root}/{self.repository}/-/issues/{issue['number']}",
        }


_GITEA_SETTINGS = """
RUN_USER = {user}
RUN_MODE = prod
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
[security]
INSTALL_LOCK = true
[picture]
DISABLE_GRAVATAR = true
[actions]
ENABLED = false
[cron.update_checker]
ENABLED = false
[log]
LEVEL = Error
"""


@contextlib.contextmanager
def gitea_server():
    """Yield the URL of a new Gitea, and its users' tokens."""
    import pwd

    binary = program("gitea")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    # It refuses to run as root, and another user cannot reach pytest's folders.
    account = pwd.getpwnam("nobody") if os.geteuid() == 0 else pwd.getpwuid(os.geteuid())
    with tempfile.TemporaryDirectory(dir="/tmp") as home:
        settings = Path(home, "custom/conf/app.ini")
        settings.parent.mkdir(parents=True)
        settings.write_text(_GITEA_SETTINGS.format(user=account.pw_name, port=port))
        binary = shutil.copy(binary, home)
        for path in [Path(home), *Path(home).rglob("*")]:
            os.chown(path, account.pw_uid, -1)
        how = {
            "cwd": home,
            "env": {
                "PATH": "/usr/bin:/bin",
                "USER": account.pw_name,
                "HOME": home,
                "GITEA_WORK_DIR": home,
            },
            **({"user": account.pw_uid, "group": account.pw_gid} if os.geteuid() == 0 else {}),
        }

        def admin(*words):
            return subprocess.check_output([binary, *words], text=True, **how).strip()

        admin("migrate")
        tokens = {}
        for user in USERS:
            details = [
                "--username",
                user,
                "--password",
                "test-only-pw-1",
                "--must-change-password=false",
            ]
            admin("admin", "user", "create", *details, "--email", f"{user}@example.invalid")
            scopes = "write:issue,read:repository" if user == "dev" else "all"
            token = ["--username", user, "--token-name", "t", "--scopes", scopes, "--raw"]
            tokens[user] = admin("admin", "user", "generate-access-token", *token)
        with subprocess.Popen([binary, "web"], stdout=subprocess.DEVNULL, **how) as process:
            try:
                for _ in range(600):
                    with (
                        contextlib.suppress(OSError),
                        socket.create_connection(("127.0.0.1", port)),
                    ):
                        break
                    time.sleep(0.1)
                yield f"http://127.0.0.1:{port}", tokens
            finally:
                process.kill()


class Gitea:
    """A new repository on a running Gitea."""

    kind = "gitea"
    _numbers = itertools.count()

    def __init__(self, root, tokens):
        self.root, self._tokens = root, tokens
        name = f"shop{next(self._numbers)}"
        self.repository = self._first_name = f"boss/{name}"
        self.call("POST", "/user/repos", {"name": name, "auto_init": True}, absolute=True)
        self.call("PUT", "/collaborators/dev", {"permission": "write"})

    def call(self, method, path, body=None, user="boss", absolute=False):
        url = f"{self.root}/api/v1{'' if absolute else '/repos/' + self.repository}{path}"
        with requests.Session() as session:
            session.trust_env = False
            headers = {"Authorization": f"token {self._tokens[user]}"}
            response = session.request(method, url, json=body, headers=headers, timeout=60)
        response.raise_for_status()
        return response.json() if response.content else None

    def source(self, repository=None):
        return f"gitea:{repository or self._first_name}?api={self.root}"

    def environment(self, user="dev"):
        return {"GITEA_TOKEN": self._tokens.get(user, "")}

    def open(self, title, body="", author="dev", labels=()):
        number = self.call("POST", "/issues", {"title": title, "body": body or ""}, author)[
            "number"
        ]
        for name in labels:
            self.call("POST", "/labels", {"name": name, "color": "#000000"})
            self.call("POST", f"/issues/{number}/labels", {"labels": [name]})
        return number

    def move_to_an_organisation(self):
        """Give the repository to a new organisation, and return that organisation's name."""
        name = f"acme{next(self._numbers)}"
        self.call("POST", "/orgs", {"username": name}, absolute=True)
        self.repository = self._first_name = self.call("POST", "/transfer", {"new_owner": name})[
            "full_name"
        ]
        return name

    def open_pull_request(self, title, body="", message="change"):
        branch = f"work{next(self._numbers)}"
        self.call(
            "POST", f"/contents/{branch}", {"content": "", "new_branch": branch, "message": message}
        )
        return self.call(
            "POST", "/pulls", {"title": title, "body": body, "head": branch, "base": "main"}
        )

    def edit(self, number, **fields):
        if "open" in fields:
            fields["state"] = "open" if fields.pop("open") else "closed"
        self.call("PATCH", f"/issues/{number}", fields)

    def decline(self, number):
        self.call("POST", "/labels", {"name": "wontfix", "color": "#000000"})
        self.call("POST", f"/issues/{number}/labels", {"labels": ["wontfix"]})
        self.edit(number, open=False)

    def comment(self, number, body, author="dev"):
        self.call("POST", f"/issues/{number}/comments", {"body": body}, author)

    def comments(self, number):
        return [each["body"] for each in self.call("GET", f"/issues/{number}/comments")]

    @property
    def issues(self):
        return {each["number"]: each for each in self.call("GET", "/issues?state=all&limit=50")}

    def state(self):
        return json.dumps([self.issues, self.call("GET", "/issues/comments")])

    def rename(self, name):
        name = f"{name}{next(self._numbers)}"
        self.call("PATCH", "", {"name": name})
        self.repository = f"boss/{name}"

    def read(self, number):
        issue = self.call("GET", f"/issues/{number}")
        return issue | {
            "open": issue["state"] == "open",
            "labels": [each["name"] for each in issue["labels"]],
        }
