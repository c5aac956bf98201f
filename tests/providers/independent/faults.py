"""The faults that provider.py can be given, each under the id of the rule that it breaks.

They are derived from SPEC.md, independently of the suite's cases.
"""

FAULTS = {
    "LINK-2": "Decodes each read of a frame's body by itself, so a split character is lost.",
    "LINK-5": "Tests a call's id for truth, so the call with id 0 gets no reply.",
    "START-8": "Keeps a cancel that came late, and applies it to the next exchange with that id.",
    "BODY-1": "Joins neighbouring base64 chunks before decoding, which stops at the first padding.",
    "RESP-8": "Sends a null statusText when the upstream's reason phrase is empty.",
    "RESP-9": "Flushes a held-back part of a character in the error frame.",
    "FLOW-1": "Cuts data above 32 KiB into slices, and sends those without waiting in between.",
    "FLOW-2": "Holds back a whole read when only its last character is incomplete.",
    "CANCEL-3": "Acts on a cancel only once the WebSocket handshake is over.",
    "HTTP-2": "Leaves out a request header whose value is empty.",
    "HTTP-6": "Drops a byte order mark at the start of a response.",
    "CODING-4": "Checks that compressed data is complete for every coding but br.",
    "REDIRECT-5": "Resolves a relative location against the first URL, not the latest.",
    "REDIRECT-2": "Restores the credentials on a hop that stays within the foreign origin.",
    "FAIL-4": "Quotes the URL, query and all, when it gives up on a redirect loop.",
    "WS-19": "Drops the messages that are still queued when the upstream closes.",
    "WS-15": "Takes the close code 1001 for a clean end, as its library does.",
    "ISOLATE-5": "Leaks one of its 256 connection slots whenever connecting fails.",
    "LOST-2": "Cleans up when the link ends between frames, but not within one.",
    "EXTEND-1": "Compares a whole acknowledgement with {'accepted': true}.",
}
