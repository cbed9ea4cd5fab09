"""Has Scapy compute the ICRC of each RoCE v2 packet over IPv4 in a capture.

Usage: icrc.py FILE
"""

import sys

from scapy.contrib.roce import BTH
from scapy.layers.inet import IP
from scapy.utils import rdpcap

verdicts = []
for frame in rdpcap(sys.argv[1]):
    if BTH in frame:
        sent = bytes(frame[IP])[: frame[IP].len]
        packet = IP(sent)
        packet[BTH].icrc = None
        verdicts.append(bytes(packet) == sent)
print(f"{verdicts.count(True)} right, {verdicts.count(False)} wrong")
