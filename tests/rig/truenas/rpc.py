"""JSON-RPC 2.0 over a WebSocket."""
import errno
import json
import struct

from .schema import ENOTAUTHENTICATED, Invalid, NoMatch, NoMethod, Refused

CONTINUATION, TEXT, CLOSE, PING, PONG = 0, 1, 8, 9, 10
LOGINS = "auth.login_with_api_key", "auth.login_ex"
TRACE = "Traceback (most recent call last)"


def frame(opcode, payload, last=True):
    head = bytes([opcode | 0x80 * last])
    if len(payload) < 126:
        return head + bytes([len(payload)]) + payload
    if len(payload) < 65536:
        return head + struct.pack("!BH", 126, len(payload)) + payload
    return head + struct.pack("!BQ", 127, len(payload)) + payload


class Closed(Exception):
    """With the status to send."""


class Connection:
    def __init__(self, nas, reader, writer, secure):
        self.nas, self.reader, self.writer, self.secure = nas, reader, writer, secure
        self.login = None  # the value of nas.logins_ended when it logged in

    def run(self):
        try:
            if self.nas.address_refused:
                raise Closed(1008)
            while True:
                self.send(self.answer(self.receive()))
        except Closed as closed:
            self.writer.write(frame(CLOSE, struct.pack("!H", *closed.args)))

    def read(self, count):
        data = self.reader.read(count)
        if len(data) < count:
            raise ConnectionResetError
        return data

    def receive(self):
        message = b""
        while True:
            first, second = self.read(2)
            opcode, length = first & 15, second & 127
            if not second & 128 or first & 0x70:
                raise Closed(1002)
            if length >= 126:
                length = int.from_bytes(self.read(2 if length == 126 else 8), "big")
            if len(message) + length > (8192 if self.login is None else 65536):
                raise Closed(1007 if self.login is None else 1009)
            mask = self.read(4)
            payload = bytes(byte ^ mask[i % 4] for i, byte in enumerate(self.read(length)))
            if opcode == PING:
                self.writer.write(frame(PONG, payload))
            elif opcode in (TEXT, CONTINUATION):
                message += payload
                if first & 128:
                    self.nas.traffic.append(len(message))
                    return message
            elif opcode != PONG:
                raise Closed(1000 if opcode == CLOSE else 1003)

    def send(self, reply):
        """A client must put up with all of this: a notification first, and a ping between two fragments."""
        text = reply if isinstance(reply, bytes) else json.dumps({"jsonrpc": "2.0", **reply}).encode()
        self.nas.traffic.append(len(text))
        news = {"jsonrpc": "2.0", "method": "collection_update", "params": {"collection": "alert.list"}}
        self.writer.write(frame(TEXT, json.dumps(news).encode()) + frame(TEXT, text[:9], last=False)
                          + frame(PING, b"") + frame(CONTINUATION, text[9:]))

    def answer(self, text):
        try:
            request = json.loads(text)
        except ValueError:
            return {"id": None, "error": {"code": -32700, "message": "Invalid JSON"}}
        if not (isinstance(request, dict) and request.get("jsonrpc") == "2.0"
                and isinstance(request.get("method"), str) and isinstance(request.get("params", []), list)):
            return {"id": None, "error": {"code": -32600, "message": "Invalid request"}}
        try:
            result = self.call(request["method"], request.get("params", []))
            return result if isinstance(result, bytes) else {"id": request.get("id"), "result": result}
        except NoMethod:
            error = {"code": -32601, "message": "Method does not exist"}
        except Invalid as bad:
            error = self.error(-32602, errno.EINVAL, f"[EINVAL] {bad.attribute}: {bad.message}\n",
                               [[bad.attribute, bad.message, bad.number]])
        except NoMatch:
            error = self.error(-32001, errno.EINVAL, "MatchNotFound()")
        except Refused as bad:
            name = errno.errorcode.get(bad.number, "ENOTAUTHENTICATED")
            error = self.error(-32001, bad.number, f"[{name}] {bad.message}")
        return {"id": request.get("id"), "error": error}

    def error(self, code, number, reason, extra=None):
        """A trace shows local variables, so here it holds the key."""
        trace = {"class": "CallError", "formatted": f"{TRACE}:\n  api_key = {self.nas.api_key!r}\n" * 50}
        return {"code": code, "message": "Invalid params" if code == -32602 else "Method call error",
                "data": {"error": number, "errname": errno.errorcode.get(number), "reason": reason,
                         "trace": trace, "extra": extra}}

    def call(self, method, params):
        if method == "auth.login_with_api_key" and self.nas.needs_username:
            raise NoMethod
        if method in LOGINS:
            self.nas.count_login()
            return self.nas.serve("websocket", method, params, lambda *words: self.log_in(method, *words))
        if method not in self.nas.methods:
            raise NoMethod
        if self.login != self.nas.logins_ended:
            raise Refused("Not authenticated", ENOTAUTHENTICATED)
        if method in self.nas.denied:
            raise Refused("Not authorized", errno.EACCES)
        return self.nas.serve("websocket", method, params)

    def log_in(self, method, data):
        nas = self.nas
        if method == "auth.login_with_api_key":
            return self.log_in("", {"mechanism": "API_KEY_PLAIN", "username": nas.username,
                                    "api_key": data})["response_type"] == "SUCCESS"
        by_key = {"mechanism": "API_KEY_PLAIN", "username": nas.username, "api_key": nas.api_key}
        if data not in (by_key, {"mechanism": "PASSWORD_PLAIN", "username": nas.username,
                                 "password": nas.password}):
            return {"response_type": "AUTH_ERR"}
        if data == by_key:
            nas.key_revoked |= not self.secure
            if nas.key_revoked:
                return {"response_type": "EXPIRED"}
        self.login = nas.logins_ended
        return {"response_type": "SUCCESS"}
