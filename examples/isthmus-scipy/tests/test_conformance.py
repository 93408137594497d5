from isthmus.conformance.testing import conformance_tests

test_conformance = conformance_tests("scipy")
