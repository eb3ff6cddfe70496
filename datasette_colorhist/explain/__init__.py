"""Why a row has its rank and score."""
