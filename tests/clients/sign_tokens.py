"""Prints a JWKS and tokens that PyJWT signed, for every public-key algorithm."""

import json
from typing import Any

import jwt
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from jwt.algorithms import OKPAlgorithm

jwt.register_algorithm("Ed25519", OKPAlgorithm())
rsa_key = rsa.generate_private_key(65537, 2048)
private_keys: dict[str, Any] = {
    **{f"{family}{bits}": rsa_key for family in ("RS", "PS") for bits in (256, 384, 512)},
    "ES256": ec.generate_private_key(ec.SECP256R1()),
    "ES384": ec.generate_private_key(ec.SECP384R1()),
    "ES512": ec.generate_private_key(ec.SECP521R1()),
    "EdDSA": ed25519.Ed25519PrivateKey.generate(),
    "Ed25519": ed25519.Ed25519PrivateKey.generate(),
}


def sign_token(algorithm, key_id):
    return jwt.encode({"sub": "a"}, private_keys[algorithm], algorithm, {"kid": key_id})


def export_jwk(algorithm):
    public_key = private_keys[algorithm].public_key()
    jwk = jwt.get_algorithm_by_name(algorithm).to_jwk(public_key, as_dict=True)
    return jwk | {"kid": algorithm, "alg": algorithm}


document = {
    "keys": [export_jwk(algorithm) for algorithm in private_keys],
    "valid": {algorithm: sign_token(algorithm, algorithm) for algorithm in private_keys},
    "wrongAlgorithm": sign_token("PS512", "RS256"),
}
print(json.dumps(document))
