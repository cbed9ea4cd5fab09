"""Sends a UDP datagram whose checksum is wrong. Usage: bad_checksum.py HOST"""

import socket
import struct
import sys

raw = socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_UDP)
raw.sendto(struct.pack("!4H", 9, 9, 12, 0xBAD) + b"data", (sys.argv[1], 0))
