"""Which models are live, in shadow or disabled."""

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    pass
