"""The Streamlit app. It reads run folders, and loads neither a model nor torch."""
