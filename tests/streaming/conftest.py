from tests.support.backends import STREAMING_BACKENDS, JaxJitted, fixture_over

backend = fixture_over(STREAMING_BACKENDS)
eager = fixture_over([each for each in STREAMING_BACKENDS if not isinstance(each, JaxJitted)])
