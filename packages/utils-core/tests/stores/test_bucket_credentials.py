"""Where keys and servers are found. Each test has dummy keys and a server on loopback."""

import json
import sys
from datetime import UTC, datetime, timedelta

import pytest

from utilspace.core._stores.bucket import clouds
from utilspace.core._stores.lookup import store_of


@pytest.fixture
def last_request(wire):
    """Return a function that lists a folder, is turned away, and returns what it sent."""
    wire.fault = lambda request: (400, "Seen")

    def send(url):
        with pytest.raises(OSError, match="Seen") as caught:
            store_of(url).list(url)
        assert "secret" not in str(caught.value)
        return wire.requests[-1]

    return send


@pytest.fixture
def profile(wire, tmp_path, monkeypatch):
    """Return a function that writes the AWS profile in use, in place of the variables."""
    for name in "ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "REGION", "ENDPOINT_URL":
        monkeypatch.delenv(f"AWS_{name}")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_PROFILE", "team")

    def write(**fields):
        lines = [f"{key} = {value}" for key, value in {"endpoint_url": wire.url, **fields}.items()]
        (tmp_path / "config").write_text("\n".join(["[profile team]", *lines]))

    return write


KEYS = {"aws_access_key_id": "from-profile", "aws_secret_access_key": "secret"}


def test_an_aws_profile_gives_keys_region_and_server(s3, profile, last_request):
    profile(**KEYS, aws_session_token="secret-token", region="eu-north-1")
    headers = last_request(s3).headers
    assert "=from-profile/" in headers["authorization"] and "eu-north-1" in headers["authorization"]
    assert headers["x-amz-security-token"] == "secret-token"


def test_no_key_is_logged(s3, profile, last_request, caplog):
    profile(**KEYS, aws_session_token="secret-token")
    with caplog.at_level("DEBUG"):
        last_request(s3)
    assert "HeadBucket" in caplog.text
    assert "secret-token" not in caplog.text and "from-profile" not in caplog.text


def test_a_key_with_a_line_break_is_refused(s3, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "testing\n")
    with pytest.raises(PermissionError, match="line break"):
        store_of(s3).list(s3)


def test_a_profile_may_ask_for_the_bucket_in_the_host_name(wire, profile):
    profile(**KEYS, s3="\n  addressing_style = virtual", endpoint_url="http://localhost:9")
    assert clouds._aws("tests")["aws_endpoint_url_s3"] == "http://tests.localhost:9"


def test_the_bucket_tells_its_region(s3, wire, last_request):
    wire.fault = lambda request: (400, "Seen", ("x-amz-bucket-region", "ap-south-1"))
    assert "/ap-south-1/" in last_request(s3).headers["authorization"]


def test_keys_that_another_program_has_replaced_are_read_again(s3, wire, profile, last_request):
    profile(**KEYS)
    last_request(s3)
    profile(**KEYS | {"aws_access_key_id": "newer"})
    wire.fault = lambda r: (400, "Seen" if "newer" in str(r) else "ExpiredToken")
    last_request(s3)


@pytest.mark.skipif(sys.platform == "win32", reason="runs a shell script")
def test_keys_that_expire_are_renewed(s3, profile, last_request, fake_program, monkeypatch):
    def provider(key):
        end = (datetime.now(UTC) + timedelta(minutes=8)).isoformat()
        keys = {"Version": 1, "AccessKeyId": key, "SecretAccessKey": "secret", "Expiration": end}
        return fake_program("provider", f"echo '{json.dumps(keys)}'")

    monkeypatch.setattr(clouds, "_KEY_LIFETIME", timedelta(0))
    for key in "first", "second":
        profile(credential_process=provider(key))
        assert f"={key}/" in last_request(s3).headers["authorization"]
    fake_program("provider", "echo secret >&2; exit 1")
    with pytest.raises(PermissionError, match="from custom-process cannot be had") as caught:
        store_of(s3).list(s3)
    assert "secret" not in str(caught.value)


def test_a_profile_that_is_missing_or_has_no_keys(s3, wire, profile):
    with pytest.raises(PermissionError, match=r"profile \(team\) could not be found"):
        store_of(s3).list(s3)
    profile()  # botocore says so before obstore has a client
    with pytest.raises(PermissionError, match="found no AWS credentials"):
        store_of(s3).list(s3)
    assert not wire.requests


@pytest.fixture
def azure_config(wire, tmp_path, monkeypatch):
    for name in "ACCOUNT", "KEY", "SERVICE_ENDPOINT":
        monkeypatch.delenv(f"AZURE_STORAGE_{name}")
    monkeypatch.setenv("AZURE_CONFIG_DIR", str(tmp_path))
    return tmp_path / "config"


def test_an_azure_connection_string(wire, azure_config, last_request, monkeypatch):
    text = f"AccountName=team;AccountKey=c2VjcmV0MQ==;BlobEndpoint={wire.url}/team;"
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", text)
    request = last_request("az://tests/run")
    assert request.path.startswith("/team/tests")
    assert request.headers["authorization"].startswith("SharedKey team:")
    china = clouds._parse_connection_string("AccountName=a;EndpointSuffix=core.chinacloudapi.cn")
    assert china["endpoint"] == "https://a.blob.core.chinacloudapi.cn"


def test_the_config_file_of_az(wire, azure_config, last_request):
    with pytest.raises(OSError, match="AZURE_STORAGE_ACCOUNT"):
        store_of("az://tests").list("az://tests")
    lines = "[storage]", "account=team", "sas_token=sv=1&sig=secret%3D", f"endpoint={wire.url}"
    azure_config.write_text("\n".join(lines))
    assert "sig=secret%3D" in last_request("az://tests/run").path


@pytest.mark.skipif(sys.platform == "win32", reason="runs a shell script")
def test_the_login_of_az(wire, azure_config, last_request, fake_program):
    azure_config.write_text(f"[storage]\naccount=team\nendpoint={wire.url}")
    azure_config.with_name("azureProfile.json").write_text('{"subscriptions": [{}]}', "utf-8-sig")
    end = "2100-01-01 00:00:00.000000"
    token = {"accessToken": "secret", "expiresOn": end, "tokenType": "Bearer"}
    fake_program("az", f"echo '{json.dumps(token)}'")
    assert last_request("az://tests/run").headers["authorization"] == "Bearer secret"


@pytest.mark.skipif(sys.platform == "win32", reason="runs a shell script")
def test_the_login_of_gcloud(wire, last_request, fake_program, monkeypatch):
    monkeypatch.setenv("GOOGLE_BASE_URL", wire.url)
    credential = {"access_token": "secret-login", "token_expiry": "2100-01-01T00:00:00Z"}
    fake_program("gcloud", f"echo '{json.dumps({'credential': credential})}'")
    assert last_request("gs://tests/run").headers["authorization"] == "Bearer testing-secret"
    monkeypatch.delenv("GOOGLE_BEARER_TOKEN")
    assert last_request("gs://tests/run").headers["authorization"] == "Bearer secret-login"


def test_a_condition_for_google_is_a_generation(wire, monkeypatch):
    monkeypatch.setenv("GOOGLE_BASE_URL", wire.url)
    wire.fault = lambda request: (200, "", ("ETag", '"e"'), ("x-goog-generation", "17"))
    bucket = store_of("gs://tests")._bucket
    bucket.swap("gs://tests/a", b"second", bucket.swap("gs://tests/a", b"first", None))
    assert [r.headers["x-goog-if-generation-match"] for r in wire.requests] == ["0", "17"]
