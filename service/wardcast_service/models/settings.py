"""What a site sets about rolling models out."""

from wardcast.settings import ScoringSettings


class RolloutSettings(ScoringSettings):
    pass
