"""The optional packages that formats need."""

from streamproc.plugin import Extra

AVRO = Extra("avro", "fastavro")
PROTOBUF = Extra("protobuf", "grpc_tools")
