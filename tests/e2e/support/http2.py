"""An HTTP/2 client that sends exactly the frames that a test asks for."""
import socket
import struct
from collections import defaultdict, namedtuple
from urllib.parse import unquote

import hpack

from rig.waiting import DEADLINE

DATA, HEADERS, RST_STREAM, SETTINGS, PING, GOAWAY, WINDOW_UPDATE, CONTINUATION = 0, 1, 3, 4, 6, 7, 8, 9
END_STREAM, ACK, END_HEADERS = 1, 1, 4
PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
FRAME_SIZE, WINDOW = 1 << 14, (1 << 16) - 1

Frame = namedtuple("Frame", "type flags stream payload")


def frame(kind, flags=0, stream=0, payload=b""):
    return struct.pack(">I", len(payload))[1:] + struct.pack(">BBI", kind, flags, stream) + payload


def framed(message=b"", flag=0):
    """The body of a gRPC call."""
    return struct.pack(">BI", flag, len(message)) + message


class Stream:
    def __init__(self):
        self.headers, self.body, self.ended, self.reset, self.window = {}, b"", False, None, WINDOW

    @property
    def status(self):
        return int(self.headers["grpc-status"])

    @property
    def message(self):
        return unquote(self.headers["grpc-message"], errors="strict")


class Connection:
    """`streams` holds what has come on each, `frames` all that has come, and `settings` the server's."""

    def __init__(self, path, preface=PREFACE + frame(SETTINGS)):
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.connect(str(path))
        self.socket.settimeout(DEADLINE)
        self.file = self.socket.makefile("rb")
        self.encoder, self.decoder = hpack.Encoder(), hpack.Decoder()
        self.streams, self.frames, self.settings = defaultdict(Stream), [], {}
        self.last = -1
        self.send(preface)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.file.close()
        self.socket.close()

    def send(self, data):
        self.socket.sendall(data)

    def header_frames(self, path, changes=None, flags=0):
        """The frames that begin the stream `last`. A header of None is left out."""
        self.last += 2
        headers = {":method": "POST", ":scheme": "http", ":path": path, ":authority": "localhost",
                   "content-type": "application/grpc", "te": "trailers", **(changes or {})}
        block = self.encoder.encode([pair for pair in headers.items() if pair[1] is not None], huffman=False)
        return b"".join(frame(CONTINUATION if at else HEADERS,
                              (0 if at else flags) | END_HEADERS * (at + FRAME_SIZE >= len(block)),
                              self.last, block[at:at + FRAME_SIZE])
                        for at in range(0, len(block), FRAME_SIZE))

    def begin(self, path, changes=None, flags=0):
        self.send(self.header_frames(path, changes, flags))
        return self.last

    def write(self, number, body, end=True):
        """Keeps to the server's windows, and stops if it answers early."""
        stream, whole = self.streams[number], self.streams[0]
        while body and not stream.ended:
            size = min(len(body), FRAME_SIZE, stream.window, whole.window)
            if not size:
                assert self.read(), "the server has closed the connection"
                continue
            self.send(frame(DATA, 0, number, body[:size]))
            body, stream.window, whole.window = body[size:], stream.window - size, whole.window - size
        if end and not stream.ended:
            self.send(frame(DATA, END_STREAM, number))

    def start(self, path, body=framed(), changes=None):
        number = self.begin(path, changes)
        self.write(number, body)
        return number

    def call(self, path, body=framed(), changes=None):
        return self.answer(self.start(path, body, changes))

    def answer(self, number):
        self.until(lambda: self.streams[number].ended)
        return self.streams[number]

    def until(self, condition):
        while not condition():
            assert self.read(), "the server has closed the connection"

    def ping(self):
        """Returns once the server has read all that was sent before."""
        mark = struct.pack(">Q", len(self.frames))
        self.send(frame(PING, payload=mark))
        self.until(lambda: self.frames[-1:] == [(PING, ACK, 0, mark)])

    def read_to_end(self):
        while self.read():
            pass

    def read(self):
        """Takes in one frame. False at the end of the connection."""
        try:
            head = self.file.read(9)
        except ConnectionResetError:
            head = b""
        if not head:
            return False
        got = Frame(*struct.unpack(">BBI", head[3:]), self.file.read(int.from_bytes(head[:3], "big")))
        self.frames.append(got)
        stream = self.streams[got.stream]
        if got.type == HEADERS:
            stream.headers.update(self.decoder.decode(got.payload))
        elif got.type == DATA:
            stream.body += got.payload
        elif got.type == WINDOW_UPDATE:
            stream.window += int.from_bytes(got.payload, "big")
        elif got.type == RST_STREAM:
            stream.ended, stream.reset = True, int.from_bytes(got.payload, "big")
        elif got.type == SETTINGS:
            self.settings.update(struct.iter_unpack(">HI", got.payload))
        stream.ended |= got.type in (HEADERS, DATA) and bool(got.flags & END_STREAM)
        return True
