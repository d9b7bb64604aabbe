"""Signs as an EHR would, to try wardcast's token check before the EHR is connected. Not for production keys.

python stand_in.py keys        writes stand-in.pem, and prints its JWK Set
python stand_in.py token URL   prints a token that is good for one call of URL
"""

import json
import sys
import time
import uuid
from pathlib import Path

import jwt
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

ISSUER, KEY_ID, KEY_FILE = "https://ehr.hospital.example", "stand-in", Path("stand-in.pem")

match sys.argv[1:]:
    case ["keys"]:
        key = ec.generate_private_key(ec.SECP384R1())
        KEY_FILE.touch(mode=0o600)
        form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        KEY_FILE.write_bytes(key.private_bytes(*form))
        public = jwt.algorithms.ECAlgorithm.to_jwk(key.public_key(), as_dict=True)
        print(json.dumps({"keys": [public | {"kid": KEY_ID}]}))
    case ["token", url]:
        now = int(time.time())
        claims = {"iss": ISSUER, "aud": url, "iat": now, "exp": now + 300, "jti": str(uuid.uuid4())}
        print(jwt.encode(claims, KEY_FILE.read_bytes(), "ES384", {"kid": KEY_ID}))
    case _:
        sys.exit(__doc__)
