"""Finding a bucket's server and credentials where the cloud's own command line finds them."""

import configparser
import errno
import json
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple

from ..._python.extras import import_extra
from ..._system.commands import try_query
from .errors import Refusal

Settings = dict[str, Any]  # the keyword arguments of a store of obstore

# obstore asks again five minutes before the end. botocore renews keys in their last fifteen.
_KEY_LIFETIME = timedelta(minutes=6)
_GOOGLE_VARIABLES = ("GOOGLE_APPLICATION_CREDENTIALS", "GOOGLE_SERVICE_ACCOUNT", "GOOGLE_BEARER")


def _aws(bucket: str) -> Settings:
    with _refusing_for_botocore():
        session = import_extra("botocore.session", "s3://").Session()
        credentials = session.get_credentials()
        if credentials is None:
            raise Refusal(
                "found no AWS credentials in variables, a profile or this machine's role",
                errno.EACCES,
            )
        client = _s3_client(session, os.environ.get("AWS_REGION") or None)  # botocore ignores it
        region = _region_of(bucket, client)
        if region != client.meta.region_name:
            client = _s3_client(session, region)
        endpoint, bundle = client.meta.endpoint_url, session.get_config_variable("ca_bundle")
        options = {"root_certificate": Path(bundle).expanduser().read_bytes()} if bundle else {}

    def provide() -> dict[str, object]:
        with _refusing_for_botocore():
            keys = credentials.get_frozen_credentials()
        if not f"{keys.access_key}{keys.secret_key}{keys.token}".isprintable():  # obstore panics
            raise Refusal("the AWS credentials have a line break in them", errno.EACCES)
        return {
            "access_key_id": keys.access_key,
            "secret_access_key": keys.secret_key,
            "token": keys.token,
            "expires_at": datetime.now(UTC) + _KEY_LIFETIME,
        }

    provide()  # a login that has expired shows here
    is_virtual = (client.meta.config.s3 or {}).get("addressing_style") == "virtual"
    return {
        "aws_endpoint_url_s3": endpoint.replace("://", f"://{bucket}.") if is_virtual else endpoint,
        "virtual_hosted_style_request": is_virtual,
        "region": region,
        "unsigned_payload": True,  # hashing would triple the CPU time of a save
        "credential_provider": provide,
        "client_options": {"allow_http": endpoint.startswith("http://"), **options},
    }


def _s3_client(session: Any, region: str | None) -> Any:
    """Return a client that signs nothing, since botocore's debug log quotes what it sends."""
    config = import_extra("botocore.config", "s3://").Config(
        signature_version=import_extra("botocore", "s3://").UNSIGNED,
        connect_timeout=5,
        read_timeout=5,
        retries={"total_max_attempts": 1},
    )
    return session.create_client("s3", region, config=config)


def _region_of(bucket: str, client: Any) -> str:
    """Ask for a bucket's region, which even a refusal tells. The next request reports errors."""
    errors = import_extra("botocore.exceptions", "s3://")
    try:
        reply = client.head_bucket(Bucket=bucket)
    except errors.ClientError as error:
        reply = error.response
    except (errors.ConnectionError, errors.HTTPClientError):
        reply = {}
    headers = reply.get("ResponseMetadata", {}).get("HTTPHeaders", {})
    region = headers.get("x-amz-bucket-region") or client.meta.region_name
    return "us-east-1" if region in (None, "aws-global") else str(region)


@contextmanager
def _refusing_for_botocore() -> Iterator[None]:
    errors = import_extra("botocore.exceptions", "s3://")
    try:
        yield
    except errors.CredentialRetrievalError as error:  # it quotes what the provider printed
        cause = f"the AWS credentials from {error.kwargs['provider']} cannot be had"
        raise Refusal(cause, errno.EACCES) from None
    except (errors.ConnectionError, errors.HTTPClientError) as error:
        cause = f"cannot reach the source of the AWS credentials ({type(error).__name__})"
        raise Refusal(cause, errno.EHOSTUNREACH, is_passing=True) from None
    except (errors.BotoCoreError, errors.ClientError, OSError, RuntimeError, ValueError) as error:
        raise Refusal(f"the AWS settings do not work: {error}", errno.EACCES) from None


def _azure(container: str) -> Settings:
    folder = Path(os.environ.get("AZURE_CONFIG_DIR") or "~/.azure").expanduser()
    config = configparser.ConfigParser(interpolation=None)
    try:
        config.read(folder / "config", "utf-8-sig")
    except (configparser.Error, UnicodeError):  # its message quotes the line
        raise Refusal(f"cannot parse {folder / 'config'}", errno.EINVAL) from None

    def setting(name: str) -> str:
        variable = os.environ.get(f"AZURE_STORAGE_{name.upper()}")
        return variable or config.get("storage", name, fallback="")

    if connection := setting("connection_string"):
        settings = _parse_connection_string(connection)
    else:
        settings = {
            "account_name": setting("account") or setting("account_name"),
            "account_key": "" if setting("sas_token") else setting("key"),
            "sas_key": setting("sas_token"),
            "endpoint": setting("service_endpoint") or setting("endpoint"),
        }
    if not settings["account_name"]:
        raise Refusal(
            "az:// names a container; give its account as AZURE_STORAGE_ACCOUNT", errno.EINVAL
        )
    allow_http = settings["endpoint"].startswith("http://")
    return {
        **{name: value for name, value in settings.items() if value},
        # obstore prefers keys and a service principal to this, and this to a managed identity.
        "use_azure_cli": bool(shutil.which("az")) and _has_azure_login(folder),
        "client_options": {"allow_http": allow_http},
    }


def _parse_connection_string(text: str) -> dict[str, str]:
    pairs = (field.strip().partition("=") for field in text.split(";"))
    fields = {name.lower(): value for name, _, value in pairs}
    account, endpoint = fields.get("accountname", ""), fields.get("blobendpoint", "")
    if not endpoint and "endpointsuffix" in fields:
        protocol = fields.get("defaultendpointsprotocol", "https")
        endpoint = f"{protocol}://{account}.blob.{fields['endpointsuffix']}"
    return {
        "account_name": account or endpoint.partition("://")[2].partition(".")[0],
        "account_key": fields.get("accountkey", ""),
        "sas_key": fields.get("sharedaccesssignature", ""),
        "endpoint": endpoint.rstrip("/"),
    }


def _has_azure_login(folder: Path) -> bool:
    with suppress(OSError, ValueError):
        return bool(json.loads((folder / "azureProfile.json").read_bytes()).get("subscriptions"))
    return False


def _google(bucket: str) -> Settings:
    allow_http = os.environ.get("GOOGLE_BASE_URL", "").startswith("http://")
    settings: Settings = {"client_options": {"allow_http": allow_http}}
    # Without gcloud's login, obstore looks for application default credentials.
    if not any(name.startswith(_GOOGLE_VARIABLES) for name in os.environ):
        with suppress(Refusal):
            _gcloud_token()
            settings["credential_provider"] = _gcloud_token
    return settings


def _gcloud_token() -> dict[str, object]:
    command = ["config", "config-helper", "--format=json", "--min-expiry=15m"]
    output = try_query([shutil.which("gcloud") or "gcloud", *command], timeout=60)
    with suppress(ValueError, KeyError, TypeError):
        credential = json.loads(output or "")["credential"]
        expiry = credential.get("token_expiry")
        end = datetime.fromisoformat(expiry) if expiry else datetime.now(UTC) + _KEY_LIFETIME
        return {"token": credential["access_token"], "expires_at": end}
    raise Refusal("gcloud gives no token; run `gcloud auth login`", errno.EACCES)


class Cloud(NamedTuple):
    """What is particular to one scheme.

    Attributes:
        store_class: Its name in `obstore.store`.
        find_settings: Takes the name of a bucket. It may ask servers and run programs.
        variables: How the names start of the variables that the settings depend on.
    """

    store_class: str
    find_settings: Callable[[str], Settings]
    variables: str


CLOUDS = {
    "s3": Cloud("S3Store", _aws, "AWS_"),
    "gs": Cloud("GCSStore", _google, "GOOGLE_"),
    "az": Cloud("AzureStore", _azure, "AZURE_"),
}
