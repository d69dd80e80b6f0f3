"""botocore, and so boto3: its credentials, and its way of using `http.client`."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from replay.http import keys
from replay.inprocess.adapters.adapter import Adapter, Habits
from replay.inprocess.network.credentials import is_offline, may_replay, unrecorded
from replay.inprocess.network.http_client import CallSocket
from replay.inprocess.patcher import Group, Patches, are_held


def _defer_credentials(module: ModuleType, patches: Patches) -> None:
    resolver_class = module.CredentialResolver
    load = resolver_class.load_credentials

    def load_credentials(resolver: Any) -> Any:
        if is_offline() or may_replay():
            return _AwsCredentials(lambda: load(resolver))
        with unrecorded():
            return load(resolver)

    patches.set(resolver_class, "load_credentials", load_credentials)


def _sign_with_a_placeholder(signers: ModuleType, patches: Patches) -> None:
    """For clients built before the run: with no credentials, or with ones that refresh themselves."""
    original = signers.RequestSigner.get_auth_instance

    def get_auth_instance(signer: Any, *args: Any, **kwargs: Any) -> Any:
        if may_replay() and not kwargs.get("request_credentials"):
            kwargs["request_credentials"] = _AwsCredentials(lambda: signer._credentials)
        with unrecorded():
            return original(signer, *args, **kwargs)

    patches.set(signers.RequestSigner, "get_auth_instance", get_auth_instance)


def _skip_metadata(utils: ModuleType, patches: Patches) -> None:
    """The metadata address is also asked for the region."""
    original = utils.IMDSFetcher._assert_enabled

    def assert_enabled(fetcher: Any) -> None:
        if is_offline():
            raise fetcher._RETRIES_EXCEEDED_ERROR_CLS()
        original(fetcher)

    patches.set(utils.IMDSFetcher, "_assert_enabled", assert_enabled)


class _AwsCredentials:
    """Finds the real ones only when a request may be sent: a signature can't be swapped afterwards."""

    method = "replay"

    def __init__(self, load: Callable[[], Any]) -> None:
        self._load = functools.cache(load)

    def get_frozen_credentials(self) -> Any:
        if not is_offline():
            with unrecorded():
                if (found := self._load()) is not None:
                    return found.get_frozen_credentials()
            if not are_held():
                raise sys.modules["botocore.exceptions"].NoCredentialsError()
        frozen_class = sys.modules["botocore.credentials"].ReadOnlyCredentials
        return frozen_class(keys.placeholder(keys.AWS_KEY), "none", None)

    def get_deferred_property(self, name: str) -> Callable[[], Any]:
        return lambda: getattr(self, name, None)

    def __getattr__(self, name: str) -> Any:
        if name not in ("access_key", "secret_key", "token", "account_id"):
            raise AttributeError(name)
        return getattr(self.get_frozen_credentials(), name)


def _skip_continue(requests: ModuleType, patches: Patches) -> None:
    """It would poll the socket for a "100 Continue" before it sends the body."""
    original = requests.AWSConnection._send_output

    def send_output(connection: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(connection.sock, CallSocket):
            connection._expect_header_set = False
        return original(connection, *args, **kwargs)

    patches.set(requests.AWSConnection, "_send_output", send_output)


class Botocore(Adapter):
    habits = Habits(own_readings=("botocore", "boto3"))
    hooks = (
        Group(
            "botocore.credentials",
            _defer_credentials,
            needs=("ReadOnlyCredentials",),
            entries=("CredentialResolver.__init__",),
        ),
        Group("botocore.signers", _sign_with_a_placeholder),
        Group("botocore.utils", _skip_metadata, needs=("IMDSFetcher._RETRIES_EXCEEDED_ERROR_CLS",)),
        Group("botocore.awsrequest", _skip_continue, entries=("AWSConnection.request",)),
    )
