"""What a site sets about access."""

from wardcast.settings import ScoringSettings


class AccessSettings(ScoringSettings):
    pass
