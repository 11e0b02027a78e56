"""The records of a zip file, as PKWARE's APPNOTE.TXT lays them out."""

from struct import Struct

STORED, DEFLATED = 0, 8
RAW_DEFLATE = -15  # zlib's `wbits` for the bare stream, with no header or checksum of its own
ENCRYPTED_FLAG, DESCRIPTOR_FLAG, UTF8_FLAG = 0x1, 0x8, 0x800

# magic, version needed, flags, method, time, date, CRC, packed size, size, name and extra length
LOCAL = Struct("<4s5H3L2H")
LOCAL_MAGIC = b"PK\x03\x04"

# After a member's data, with DESCRIPTOR_FLAG: magic, CRC, packed size, size
DESCRIPTOR, DESCRIPTOR64 = Struct("<4s3L"), Struct("<4sL2Q")
DESCRIPTOR_MAGIC = b"PK\x07\x08"

# An extra field that only pads, as Android's zipalign writes it: id, length of the rest, alignment
PADDING = Struct("<3H")
PADDING_ID = 0xD935

# magic, version made by, the fields of LOCAL, comment length, disk, two attributes, offset
CENTRAL = Struct("<4s6H3L5H2L")
CENTRAL_MAGIC = b"PK\x01\x02"

# magic, two disks, members on this disk and in all, directory size and offset, comment length
END = Struct("<4s4H2LH")
END_MAGIC = b"PK\x05\x06"

# magic, length of the rest, two versions, then the fields of END without the comment length
END64 = Struct("<4sQ2H2L4Q")
END64_MAGIC = b"PK\x06\x06"

# magic, disk, offset of END64, number of disks
LOCATOR = Struct("<4sLQL")
LOCATOR_MAGIC = b"PK\x06\x07"
