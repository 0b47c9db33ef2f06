"""Orders that make the asyncua server slow, unreliable or odd in the ways that real servers are."""

import asyncio
import copy
import hashlib
import re
import time
from pathlib import Path
from typing import Any

from asyncua import ua
from asyncua.common.connection import SecureConnection
from asyncua.common.utils import ServiceError
from asyncua.crypto import uacrypto
from asyncua.server.uaprocessor import UaProcessor
from asyncua.ua.ua_binary import struct_from_binary

# The id of the alternative names in a certificate, and the `critical` flag after it.
CRITICAL, NOT_CRITICAL = bytes.fromhex("0603551d110101ff"), bytes.fromhex("0603551d11010100")
PROCESS, SERVE, RESPOND = UaProcessor.process, UaProcessor._process_message, UaProcessor.send_response
TO_BINARY = SecureConnection.message_to_binary


def service_of(type_id: ua.NodeId) -> str:
    return ua.ObjectIdNames[type_id.Identifier].removesuffix("Request_Encoding_DefaultBinary")


def secure_opening(header: ua.Header, body: Any) -> Any:
    """The security header of a chunk that opens or renews a protected channel, or else None."""
    if header.MessageType != ua.MessageType.SecureOpen:
        return None
    security = struct_from_binary(ua.AsymmetricAlgorithmHeader, body.copy(header.body_size))
    return security if security.SenderCertificate else None


class Quirks:
    folder: Path
    inner: Any

    def __init__(self) -> None:
        self.breaks: list[list[str]] = []
        self.shown: list[list[Any]] = []

    async def rewrite(self, pattern: str, replacement: str) -> None:
        """In every answer, what matches the pattern becomes these bytes, which are given in hexadecimal."""

        def to_binary(connection: SecureConnection, message: bytes, **options: Any) -> bytes:
            changed = re.sub(pattern.encode(), lambda _: bytes.fromhex(replacement), message, count=1, flags=re.DOTALL)
            return TO_BINARY(connection, changed, **options)

        SecureConnection.message_to_binary = to_binary

    async def break_at(self, breaks: list[list[str]]) -> None:
        """Each is a service and what befalls its next call: the `request` or the `answer` is lost, or it is `busy`."""
        self.breaks = breaks
        # As other servers do, it keeps a session that has no subscription, and publishes nothing to that.
        UaProcessor._should_close_session_on_transport_loss = lambda self: not self.session.is_activated()

        async def serve(processor: UaProcessor, type_id: ua.NodeId, *rest: Any) -> Any:
            if self.breaks and self.breaks[0][0] == service_of(type_id):
                _, how = self.breaks.pop(0)
                if how == "busy":
                    raise ServiceError(ua.StatusCodes.BadResourceUnavailable)
                processor._transport.abort()
                if how == "request":
                    return False
            owners = [each.session_id for each in self.inner.subscription_service.subscriptions.values()]
            if service_of(type_id) == "Publish" and processor.session.session_id not in owners:
                raise ServiceError(ua.StatusCodes.BadNoSubscription)
            return await SERVE(processor, type_id, *rest)

        UaProcessor._process_message = serve

    async def breaks_left(self) -> int:
        return len(self.breaks)

    async def slow_down(self, handshake: float, renewal: float) -> None:
        """Each step of a secure handshake takes so many seconds. A renewal holds up the whole server."""

        async def process(processor: UaProcessor, header: ua.Header, body: Any) -> Any:
            if secure_opening(header, body):
                if processor._connection.is_open():
                    time.sleep(renewal)
                else:
                    await asyncio.sleep(handshake)
            return await PROCESS(processor, header, body)

        async def serve(processor: UaProcessor, type_id: ua.NodeId, *rest: Any) -> Any:
            if service_of(type_id) in ("CreateSession", "ActivateSession"):
                await asyncio.sleep(handshake)
            return await SERVE(processor, type_id, *rest)

        UaProcessor.process, UaProcessor._process_message = process, serve

    async def alter(self, how: str) -> None:
        """Changes the answers to GetEndpoints or CreateSession."""

        def respond(processor: UaProcessor, handle: int, sequence: Any, answer: Any, *rest: Any) -> None:
            match answer, how:
                case ua.GetEndpointsResponse(), "hide the last endpoint":
                    answer.Endpoints.pop()
                case ua.CreateSessionResponse(), "another certificate":
                    answer.Parameters.ServerCertificate = (self.folder / "user.der").read_bytes()
                case ua.CreateSessionResponse(), "a chain":
                    answer.Parameters.ServerCertificate += (self.folder / "user.der").read_bytes()
                case ua.CreateSessionResponse(), "a short nonce":
                    answer.Parameters.ServerNonce = processor.session.nonce = b"12345678"
                case ua.CreateSessionResponse(), "no endpoints":
                    answer.Parameters.ServerEndpoints = []
                case ua.CreateSessionResponse(), "bare endpoints":
                    answer.Parameters.ServerEndpoints.reverse()
                    for endpoint in answer.Parameters.ServerEndpoints:
                        endpoint.ServerCertificate, endpoint.EndpointUrl = None, "opc.tcp://localhost:1"
                        endpoint.Server = ua.ApplicationDescription(endpoint.Server.ApplicationUri)
            RESPOND(processor, handle, sequence, answer, *rest)

        UaProcessor.send_response = respond

    async def encrypt_passwords_with(self, policy: str) -> None:
        for endpoint in self.inner.endpoints:
            endpoint.UserIdentityTokens = copy.deepcopy(endpoint.UserIdentityTokens)
            for login in endpoint.UserIdentityTokens:
                if login.TokenType == ua.UserTokenType.UserName:
                    login.SecurityPolicyUri = f"http://opcfoundation.org/UA/SecurityPolicy#{policy}"

    async def spell_out_critical(self) -> None:
        """The certificates say `critical=FALSE`, which DER would leave out. Python cannot load that form."""
        load, dump = uacrypto.x509_from_der, uacrypto.der_from_x509
        uacrypto.x509_from_der = lambda der: load(der and der.replace(NOT_CRITICAL, CRITICAL))
        uacrypto.der_from_x509 = lambda certificate: dump(certificate).replace(CRITICAL, NOT_CRITICAL)
        for path in self.folder.glob("*.der"):
            path.write_bytes(path.read_bytes().replace(CRITICAL, NOT_CRITICAL))
        for endpoint in self.inner.endpoints:
            endpoint.ServerCertificate = endpoint.ServerCertificate.replace(CRITICAL, NOT_CRITICAL)

    async def watch_certificates(self) -> None:
        """Checks the thumbprint as other servers do, notes what clients show, and takes any of that."""
        self.inner.certificate_validator = None

        async def process(processor: UaProcessor, header: ua.Header, body: Any) -> Any:
            if security := secure_opening(header, body):
                if security.ReceiverCertificateThumbPrint != hashlib.sha1(self.certificate()).digest():
                    return False
                self.shown.append(["channel", list(security.SenderCertificate)])
            return await PROCESS(processor, header, body)

        async def serve(processor: UaProcessor, type_id: ua.NodeId, header: Any, sequence: Any, body: Any) -> Any:
            if service_of(type_id) == "CreateSession":
                request = struct_from_binary(ua.CreateSessionParameters, body.copy())
                self.shown.append(["session", list(request.ClientCertificate)])
            return await SERVE(processor, type_id, header, sequence, body)

        UaProcessor.process, UaProcessor._process_message = process, serve

    async def certificates_shown(self) -> dict[str, list[int]]:
        return dict(self.shown)

    def certificate(self) -> bytes:
        return (self.folder / "server.der").read_bytes()
